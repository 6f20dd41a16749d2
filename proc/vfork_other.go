//go:build unix && !(linux && (amd64 || arm64))

package proc

func forkArmed(*launch, lifeline) (int, error) { return 0, errNoScript }
