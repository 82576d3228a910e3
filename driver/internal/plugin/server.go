package plugin

import (
	"context"
	"errors"
	"reflect"
	"sync"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/emptypb"

	"nereus/driver/internal/config"
	"nereus/driver/internal/engine"
	"nereus/driver/internal/network"
	"nereus/driver/internal/node"
	pb "nereus/driver/internal/nomadproto"
	"nereus/driver/internal/spec"
	"nereus/shared/link"
	"nereus/shared/version"
)

type server struct {
	pb.UnimplementedBasePluginServer
	pb.UnimplementedDriverServer
	log hclog.Logger

	mu     sync.Mutex
	driver *driver
	held   map[string]spec.Task // by Nomad's id, from start or recovery until destruction
}

// driver is all that depends on the configuration. Making one touches nothing.
type driver struct {
	config config.Plugin
	node   *node.Manager
	groups *network.Groups
}

func (s *server) configured() (*driver, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.driver == nil {
		return nil, errors.New("the driver has not been configured yet")
	}
	return s.driver, nil
}

func (s *server) close() {
	if d, err := s.configured(); err == nil {
		d.node.Close()
	}
}

func (s *server) PluginInfo(context.Context, *emptypb.Empty) (*pb.PluginInfoResponse, error) {
	return &pb.PluginInfoResponse{
		Type: pb.PluginType_PLUGIN_TYPE_DRIVER, ApiVersions: []string{"v0.1.0"}, Version: version.Number, Name: link.DriverName,
	}, nil
}

func (s *server) ConfigSchema(context.Context, *emptypb.Empty) (*pb.SchemaResponse, error) {
	return &pb.SchemaResponse{Schema: schemaOf(config.PluginSchema())}, nil
}

func (s *server) TaskConfigSchema(context.Context, *emptypb.Empty) (*pb.SchemaResponse, error) {
	return &pb.SchemaResponse{Schema: schemaOf(config.TaskSchema())}, nil
}

// SetConfig also comes to the copies that Nomad starts only to check the configuration, so it must open nothing.
func (s *server) SetConfig(_ context.Context, request *pb.SetConfigRequest) (*emptypb.Empty, error) {
	cfg, err := config.DecodePlugin(request.Msgpack)
	if err != nil {
		return nil, err
	}
	if d, err := s.configured(); err == nil && reflect.DeepEqual(d.config, cfg) {
		return &emptypb.Empty{}, nil
	}
	client, err := engine.New(cfg.Endpoint, cfg.EngineTimeout)
	if err != nil {
		return nil, err
	}
	s.close()
	manager := node.NewManager(cfg, s.log)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.driver = &driver{cfg, manager, &network.Groups{Engine: client, Log: s.log, Supervisor: manager.Supervisor, DriverID: manager.DriverID}}
	return &emptypb.Empty{}, nil
}

func (s *server) Capabilities(context.Context, *emptypb.Empty) (*pb.CapabilitiesResponse, error) {
	return &pb.CapabilitiesResponse{Capabilities: &pb.Capabilities{
		SendSignals: true, Exec: true, Filesystem: pb.Capabilities_IMAGE, MustCreateNetwork: true,
		NetworkModes: []pb.NetworkMode{
			pb.NetworkMode_NETWORK_MODE_HOST, pb.NetworkMode_NETWORK_MODE_GROUP, pb.NetworkMode_NETWORK_MODE_TASK,
		},
	}}, nil
}
