// Package proc runs operating system processes as children of a swarm.
//
// A [Command] is a [swarm.Runner] with these guarantees:
//
//   - A child is a whole process group. Its slot moves on only when the group
//     has no living member, and a group that outlasts StopTimeout is killed.
//   - On Linux the kernel kills every child's group when the host dies, by
//     SIGKILL too. That takes no helper process and no privilege. Before Linux
//     5.9, and on processors other than amd64 and arm64, only the leader is
//     reached of a child whose start is still in progress.
//   - Output reaches its writer whole and in order, and a writer that blocks or
//     fails never stops supervision.
//   - Children import nothing: sockets are passed, and readiness and heartbeats
//     are heard, by systemd's protocols.
//   - The package installs no signal handler, waits for no process outside its
//     children's groups, and keeps nothing once the last child is gone.
//
// Linux is the main system. Other Unix systems use a portable back end, which
// holds a thread for each child and cannot end children when the host is
// killed. Everywhere else a Command fails with [errors.ErrUnsupported].
package proc
