//go:build linux

package programs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/swarm/swarm"
	"github.com/swarm/swarm/proc"
)

var callKinds = []grpc.StreamDesc{unaryCall, splitCall, joinCall, bothCall}

// grpcRig is a gRPC server behind the proxy, and a client before it.
type grpcRig struct {
	*swarm.Swarm
	conn   *grpc.ClientConn
	ledger string
}

func startGRPC(t *testing.T, options string) grpcRig {
	ledger := newLedger(t)
	s := run(t, swarm.Pool{Name: "web", Settle: 50 * time.Millisecond, Runner: proc.Command{
		Path: must(os.Executable()), Env: []string{grpcVar + "=" + options, "LEDGER=" + ledger}, Address: proc.FreePort,
	}})
	conn, err := grpc.NewClient(proxyFor(t, s).Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return grpcRig{s, conn, ledger}
}

func (g grpcRig) open(ctx context.Context, kind grpc.StreamDesc) (grpc.ClientStream, error) {
	return g.conn.NewStream(ctx, &kind, "/test.Echo/"+kind.StreamName)
}

// echo makes a whole call with the words, and checks the answer.
func (g grpcRig) echo(ctx context.Context, kind grpc.StreamDesc, words ...string) error {
	stream, err := g.open(ctx, kind)
	if err != nil {
		return err
	}
	messages := func(streamed bool) []string {
		if streamed {
			return words
		}
		return []string{strings.Join(words, " ")}
	}
	for _, text := range messages(kind.ClientStreams) {
		_ = stream.SendMsg(wrapperspb.String(text)) // RecvMsg returns the cause
	}
	_ = stream.CloseSend() // it never fails
	var got []string
	for {
		var out wrapperspb.StringValue
		if err := stream.RecvMsg(&out); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		got = append(got, out.Value)
	}
	if !slices.Equal(got, messages(kind.ServerStreams)) {
		return fmt.Errorf("the answer is %.40q", got)
	}
	return nil
}

// converse returns a two-way stream on which messages have gone both ways, in turn.
func (g grpcRig) converse(t *testing.T) grpc.ClientStream {
	stream, err := g.open(patient(t), bothCall)
	require.NoError(t, err)
	for _, text := range []string{"one", "two"} {
		var out wrapperspb.StringValue
		require.NoError(t, stream.SendMsg(wrapperspb.String(text)))
		require.NoError(t, stream.RecvMsg(&out))
		require.Equal(t, text, out.Value)
	}
	return stream
}

func TestGRPCPassesThroughTheProxy(t *testing.T) {
	t.Parallel()
	g := startGRPC(t, "default")

	for _, kind := range callKinds {
		t.Run(kind.StreamName, func(t *testing.T) {
			assert.NoError(t, g.echo(patient(t), kind, "one", "two", "three"))
			assert.NoError(t, g.echo(patient(t), kind, "one", strings.Repeat("0123456789", 200_000), "three"))
		})
		t.Run(kind.StreamName+" with only trailers", func(t *testing.T) {
			stream, err := g.open(patient(t), kind)
			require.NoError(t, err)
			require.NoError(t, stream.SendMsg(wrapperspb.String(refuse)))
			assert.ErrorIs(t, stream.RecvMsg(new(wrapperspb.StringValue)), errRefused)
			header, _ := stream.Header()
			assert.Nil(t, header, "a client retries only a call that has had no header")
		})
	}

	t.Run("metadata", func(t *testing.T) {
		sent := metadata.MD{"x_user": {"ann"}, "x.dotted": {"b", "", "a"}, "x_trace-bin": {"\x00\xff"}}
		var header, trailer metadata.MD
		require.NoError(t, g.conn.Invoke(metadata.NewOutgoingContext(patient(t), sent), "/test.Echo/Unary",
			wrapperspb.String("one"), new(wrapperspb.StringValue), grpc.Header(&header), grpc.Trailer(&trailer)))
		for name, values := range sent {
			assert.Equal(t, values, header[name], "header %s", name)
			assert.Equal(t, values, trailer[name], "trailer %s", name)
		}
	})

	for message, want := range map[string]error{finish: io.EOF, refuse: errRefused} {
		t.Run("the server is told to "+message+" while the client's side is open", func(t *testing.T) {
			stream := g.converse(t)
			require.NoError(t, stream.SendMsg(wrapperspb.String(message)))
			assert.ErrorIs(t, stream.RecvMsg(new(wrapperspb.StringValue)), want)
		})
	}

	t.Run("the server dies while the client's side is open", func(t *testing.T) {
		stream := g.converse(t)
		require.NoError(t, syscall.Kill(pids(g.Swarm)[0], syscall.SIGKILL))
		err := stream.RecvMsg(new(wrapperspb.StringValue))
		assert.Equal(t, codes.Unavailable, status.Code(err), "as with no proxy, but got %v", err)
	})
}

func TestGRPCServersLimitsFailNoCall(t *testing.T) {
	t.Parallel()
	for _, options := range []string{"ten streams", "short connections"} {
		t.Run(options, func(t *testing.T) {
			g, ctx := startGRPC(t, options), patient(t)
			var calls atomic.Int64
			sendEach(50, 60, func(path string) error {
				return g.echo(ctx, callKinds[calls.Add(1)%4], path, "two")
			}).requireEachRanOnce(t, g.ledger)
		})
	}
}

func TestTwentyDeploysLoseNoGRPCCall(t *testing.T) {
	t.Parallel()
	g, ctx := startGRPC(t, "default"), patient(t)
	clients := map[string]func(string) error{}
	for _, kind := range callKinds {
		clients[kind.StreamName] = func(path string) error { return g.echo(ctx, kind, path, "two") }
	}
	sendWhile(t, clients, func() { deployTwentyTimes(t, g.Swarm) }).requireEachRanOnce(t, g.ledger)
}
