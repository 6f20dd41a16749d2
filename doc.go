// Package swarm keeps a program's child processes and goroutines alive,
// replaces them without dropping a request, and tells readers what happened.
//
// It guarantees that:
//
//   - The loop never waits. [Swarm.Tick] does not sleep, does no I/O, and runs
//     none of the host's code but its [Clock].
//   - A rollout retires a serving child only after its replacement has proved
//     ready, unless the pool asks for [Pool.StopFirst].
//   - Nothing is left behind after shutdown. What cannot be ended, such as a
//     goroutine that ignores its context, is named in an error.
//   - A tail sees every entry once, in order, or gets an error that says why
//     not. An append never waits for a tail.
//   - Every decision takes its time from one Clock, so a test of an hour of
//     crashes needs no waiting.
//   - The library is a guest. It never installs or ignores a signal, waits for
//     a process outside its children's groups, exits, or changes the host's
//     environment, folder, limits or listeners.
//
// A [Swarm] holds pools. A [Pool] has numbered slots, and each slot is filled
// by a child: one call of the pool's [Runner]. [Func] runs a goroutine, and
// package proc runs a process. [Backoff] spaces out retries, and a [Handoff]
// carries events to their readers; both are also of use alone.
package swarm
