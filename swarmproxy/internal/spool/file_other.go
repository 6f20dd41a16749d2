//go:build !windows

package spool

import "os"

func createUnnamed() (*os.File, error) {
	f, err := os.CreateTemp("", "swarmproxy")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
