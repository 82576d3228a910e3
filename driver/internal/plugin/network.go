package plugin

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/types/known/emptypb"

	pb "nereus/driver/internal/nomadproto"
)

// Nomad tells the tasks their name and address only if the namespace has these labels.
const (
	holderLabel   = "docker_sandbox_container_id"
	hostnameLabel = "docker_sandbox_hostname"
)

func (s *server) CreateNetwork(ctx context.Context, request *pb.CreateNetworkRequest) (*pb.CreateNetworkResponse, error) {
	d, err := s.configured()
	if err != nil {
		return nil, err
	}
	holder, created, err := d.groups.Create(ctx, request.AllocId, request.Hostname)
	if err != nil {
		return nil, err
	}
	const shortID = 12 // Docker's default host name
	labels := map[string]string{holderLabel: holder.ID, hostnameLabel: cmp.Or(request.Hostname, holder.ID[:shortID])}
	isolation := &pb.Isolation{Mode: pb.NetworkMode_NETWORK_MODE_GROUP, Path: holder.NetNS, Labels: labels}
	return &pb.CreateNetworkResponse{Isolation: isolation, Created: created}, nil
}

func (s *server) DestroyNetwork(ctx context.Context, request *pb.DestroyNetworkRequest) (*emptypb.Empty, error) {
	d, err := s.configured()
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, d.groups.Destroy(ctx, request.AllocId)
}
