//go:build !linux

package session

import "syscall"

func limitSilence(_, _ string, _ syscall.RawConn) error { return nil }
