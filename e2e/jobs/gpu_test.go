package jobs

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/hashicorp/go-plugin"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"nereus/e2e/cluster"
)

// The tests have no GPU. In place of NVIDIA's device plugin, this program tells Nomad of two, and reserves one as that plugin
// does: by a variable. The runtime named nvidia is runc.

const (
	gpuPlugin      = "stand-in-gpu"
	gpuPluginBlock = "\nplugin \"" + gpuPlugin + "\" {}"
	gpuRuntime     = "--add-runtime=nvidia=runc"
)

// addGPUs needs a cluster with gpuPluginBlock and gpuRuntime.
func addGPUs(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	script := fmt.Appendf(nil, "#!/bin/sh\nexec %q %s\n", self, gpuPlugin)
	require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "plugins", c.Nodes[0].Name, gpuPlugin), script, 0o755))
	require.NoError(t, c.Nodes[0].Agent.Restart(syscall.SIGTERM))
}

func serveGPUs() {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{
			ProtocolVersion: 2, MagicCookieKey: "NOMAD_PLUGIN_MAGIC_COOKIE", MagicCookieValue: os.Getenv("NOMAD_PLUGIN_MAGIC_COOKIE"),
		},
		Plugins: plugin.PluginSet{"device": gpus{}},
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.UnknownServiceHandler(answerForGPUs))...)
		},
	})
}

type gpus struct{ plugin.NetRPCUnsupportedPlugin }

func (gpus) GRPCServer(*plugin.GRPCBroker, *grpc.Server) error { return nil }

func (gpus) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, os.ErrInvalid
}

// answerForGPUs writes the few messages field by field.
func answerForGPUs(_ any, stream grpc.ServerStream) error {
	nested := func(field protowire.Number, content ...[]byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(content...))
	}
	text := func(field protowire.Number, value string) []byte { return nested(field, []byte(value)) }
	number := func(field protowire.Number, value uint64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), value)
	}
	healthy := func(id string) []byte { return nested(4, text(1, id), number(2, 1)) }
	const kindDevice = 3
	path, _ := grpc.MethodFromServerStream(stream)
	method := filepath.Base(path)
	var answer emptypb.Empty
	answer.ProtoReflect().SetUnknown(map[string][]byte{
		"PluginInfo":  slices.Concat(number(1, kindDevice), text(2, "v0.1.0"), text(3, "1.0.0"), text(4, gpuPlugin)),
		"Fingerprint": nested(1, text(1, "nvidia"), text(2, "gpu"), text(3, "stand-in"), healthy("one"), healthy("two")),
		"Reserve":     nested(1, nested(1, text(1, "NVIDIA_VISIBLE_DEVICES"), text(2, "reserved"))),
	}[method])
	if err := stream.SendMsg(&answer); err != nil {
		return err
	}
	if method == "Fingerprint" || method == "Stats" { // streams, which stay open
		<-stream.Context().Done()
	}
	return nil
}
