//go:build !unix

package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
)

var errSystem = fmt.Errorf("processes cannot be supervised on %s: %w", runtime.GOOS, errors.ErrUnsupported)

func (*Command) checkSystem() error { return errSystem }

func run(_ context.Context, s *Start) error { return s.Validate() }

func (execProbe) try(context.Context, *Start) error { return errSystem }

func drainFile(*os.File, func([]byte)) {}
