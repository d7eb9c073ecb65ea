package cluster

import (
	"fmt"
	"runtime"
	"slices"
)

// T is what this package needs of a test. A *testing.T is one.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Script gives a program that is no test a [T]. It calls f, cleans up, and
// returns the failure or skip that stopped f, if any.
func Script(f func(T)) error {
	s, done := new(script), make(chan struct{})
	go func() {
		defer close(done)
		f(s)
	}()
	<-done
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	return s.err
}

type script struct {
	cleanups []func()
	err      error
}

func (s *script) Helper()                          {}
func (s *script) Cleanup(f func())                 { s.cleanups = append(s.cleanups, f) }
func (s *script) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *script) Fatalf(format string, args ...any) {
	s.err = fmt.Errorf(format, args...)
	runtime.Goexit()
}
