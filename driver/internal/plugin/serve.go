// Package plugin answers Nomad's calls. It converts messages and passes them on; the decisions are in node, slot and task.
package plugin

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	pb "nereus/driver/internal/nomadproto"
	"nereus/driver/internal/spec"
)

var handshake = goplugin.HandshakeConfig{
	ProtocolVersion:  2,
	MagicCookieKey:   "NOMAD_PLUGIN_MAGIC_COOKIE",
	MagicCookieValue: "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255",
}

// Serve runs the plugin until Nomad ends it.
func Serve() {
	// A killed agent leaves stderr a broken pipe. The driver must outlive that, for the next agent reattaches to it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	// The agent parses these lines and applies its own level.
	log := hclog.New(&hclog.LoggerOptions{Level: hclog.Debug, JSONFormat: true, Output: os.Stderr})
	s := &server{log: log, held: map[string]spec.Task{}}
	defer s.close()
	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         goplugin.PluginSet{"driver": services{server: s}},
		GRPCServer:      goplugin.DefaultGRPCServer,
		Logger:          log,
	})
}

// services registers both of Nomad's services. The names under which Nomad asks for them never cross the wire.
type services struct {
	goplugin.NetRPCUnsupportedPlugin
	server *server
}

func (p services) GRPCServer(_ *goplugin.GRPCBroker, registrar *grpc.Server) error {
	pb.RegisterBasePluginServer(registrar, p.server)
	pb.RegisterDriverServer(registrar, p.server)
	return nil
}

func (services) GRPCClient(context.Context, *goplugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, os.ErrInvalid // the client is Nomad's
}
