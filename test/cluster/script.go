package cluster

import (
	"errors"
	"fmt"
	"runtime"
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
		defer s.cleanUp()
		f(s)
	}()
	<-done
	return s.err
}

type script struct {
	cleanups []func()
	err      error
}

func (s *script) Helper()                          {}
func (s *script) Cleanup(f func())                 { s.cleanups = append(s.cleanups, f) }
func (s *script) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

// cleanUp defers each function, so that one that fails doesn't stop the rest.
func (s *script) cleanUp() {
	for _, cleanup := range s.cleanups {
		defer cleanup()
	}
}

func (s *script) Fatalf(format string, args ...any) {
	s.err = errors.Join(s.err, fmt.Errorf(format, args...))
	runtime.Goexit()
}
