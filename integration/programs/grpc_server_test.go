//go:build linux

package programs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// grpcVar makes the test binary a gRPC server. Its value is a key of grpcOptions.
const grpcVar = "PROGRAMS_TEST_GRPC"

var grpcOptions = map[string][]grpc.ServerOption{
	"default":           nil,
	"ten streams":       {grpc.MaxConcurrentStreams(10)},
	"short connections": {grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 20 * time.Millisecond})},
}

// The four kinds of call. Each answers with the text that it was sent: Split and Both with a message
// for each word, and Unary and Join with one for all.
var (
	unaryCall = grpc.StreamDesc{StreamName: "Unary"}
	splitCall = grpc.StreamDesc{StreamName: "Split", ServerStreams: true}
	joinCall  = grpc.StreamDesc{StreamName: "Join", ClientStreams: true}
	bothCall  = grpc.StreamDesc{StreamName: "Both", ClientStreams: true, ServerStreams: true}
)

// These messages end a call at once.
const (
	refuse = "refuse" // with errRefused
	finish = "finish" // with status OK
)

var errRefused = status.Error(codes.FailedPrecondition, "refusé: 100%")

// grpcServer dies at SIGTERM, whatever it is doing. It notes in the file LEDGER the first word of each
// message that starts with a slash.
func grpcServer(options string) {
	e := echoService{must(os.OpenFile(os.Getenv("LEDGER"), os.O_WRONLY|os.O_APPEND, 0))}
	service := grpc.ServiceDesc{ServiceName: "test.Echo", Methods: []grpc.MethodDesc{{MethodName: unaryCall.StreamName, Handler: e.unary}}}
	for _, kind := range []grpc.StreamDesc{splitCall, joinCall, bothCall} {
		kind.Handler = func(_ any, stream grpc.ServerStream) error { return e.stream(kind, stream) }
		service.Streams = append(service.Streams, kind)
	}
	server := grpc.NewServer(grpcOptions[options]...)
	server.RegisterService(&service, nil)
	panic(server.Serve(must(net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT")))))
}

type echoService struct{ ledger *os.File }

func (e echoService) receive(decode func(any) error) (string, error) {
	var in wrapperspb.StringValue
	if err := decode(&in); err != nil {
		return "", err
	}
	if in.Value == refuse {
		return "", errRefused
	}
	if strings.HasPrefix(in.Value, "/") {
		fmt.Fprintln(e.ledger, strings.Fields(in.Value)[0])
		time.Sleep(2 * time.Millisecond) // so that calls overlap
	}
	return in.Value, nil
}

// unary also sends back the metadata whose names start with "x", as both header and trailer.
func (e echoService) unary(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // grpc.MethodHandler has this order
	text, err := e.receive(decode)
	if err != nil {
		return nil, err
	}
	sent, _ := metadata.FromIncomingContext(ctx)
	maps.DeleteFunc(sent, func(name string, _ []string) bool { return name[0] != 'x' })
	return wrapperspb.String(text), errors.Join(grpc.SetHeader(ctx, sent), grpc.SetTrailer(ctx, sent))
}

func (e echoService) stream(kind grpc.StreamDesc, stream grpc.ServerStream) error {
	var joined []string
	for {
		text, err := e.receive(stream.RecvMsg)
		switch {
		case errors.Is(err, io.EOF) && !kind.ServerStreams:
			return stream.SendMsg(wrapperspb.String(strings.Join(joined, " ")))
		case errors.Is(err, io.EOF), text == finish:
			return nil
		case err != nil:
			return err
		case !kind.ServerStreams:
			joined = append(joined, text)
			continue
		}
		for part := range strings.FieldsSeq(text) {
			if err := stream.SendMsg(wrapperspb.String(part)); err != nil {
				return err
			}
		}
	}
}
