package swarm

import (
	"context"
	"log/slog"
	"strings"
)

// logTo returns an outbox's deliver function for a log handler.
func logTo(h slog.Handler) func(context.Context, []Event) {
	return func(ctx context.Context, batch []Event) {
		for i := 0; i < len(batch) && ctx.Err() == nil; i++ {
			// There is nowhere left to report that logging failed.
			guard(func() error {
				if e := &batch[i]; h.Enabled(ctx, e.level()) {
					return h.Handle(ctx, e.record())
				}
				return nil
			}, func(error) {})
		}
	}
}

func (e *Event) level() slog.Level {
	switch e.Kind {
	case KindGaveUp, KindAbandoned, KindRollbackFailed:
		return slog.LevelError
	case KindCrashed, KindKilled, KindWarning, KindRolloutFailed, KindLost:
		return slog.LevelWarn
	case KindExited:
		if e.Delay > 0 {
			return slog.LevelWarn
		}
	case KindStopped:
		if e.Stack != "" {
			return slog.LevelWarn
		}
	case KindShuttingDown:
		if e.Error != "" {
			return slog.LevelError
		}
		return slog.LevelInfo
	case KindRolloutStarted, KindRolloutDone, KindRollingBack, KindRolledBack, KindRecycling,
		KindDone, KindScaled, KindRemoved, KindPaused, KindResumed, KindSignaled, KindRegrouping:
		return slog.LevelInfo
	default:
	}
	return slog.LevelDebug
}

// record keeps users' text out of the message: handlers escape only attributes.
func (e *Event) record() slog.Record {
	r := slog.NewRecord(e.Time.Local(), e.level(), "swarm: "+strings.ReplaceAll(string(e.Kind), "_", " "), 0)
	add := func(set bool, a slog.Attr) {
		if set {
			r.AddAttrs(a)
		}
	}
	add(e.Pool != "", slog.String("pool", e.Pool))
	add(e.Slot >= 0, slog.Int("slot", e.Slot))
	add(e.Generation != 0, slog.Int("generation", e.Generation))
	add(e.Version != "", slog.String("version", e.Version))
	add(e.PID != 0, slog.Int("pid", e.PID))
	add(e.Reason != "", slog.String("reason", e.Reason))
	add(e.ExitCode > 0, slog.Int("exit_code", e.ExitCode))
	add(e.Signal != "", slog.String("signal", e.Signal))
	add(e.Error != "", slog.String("error", e.Error))
	add(e.Delay != 0, slog.Duration("delay", e.Delay))
	add(e.Count != 0 || e.Kind == KindScaled, slog.Int("count", e.Count))
	add(e.Stack != "", slog.String("stack", e.Stack))
	return r
}
