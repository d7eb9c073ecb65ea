package cluster

import (
	"fmt"
	"io"
	"os"
)

// A StuckPipe is a console whose reader has paused: the pipe is full, so the
// first write to it blocks.
type StuckPipe struct {
	Reader, Writer *os.File
	filling        int
}

// NewStuckPipe returns a pipe that is closed with the test.
func NewStuckPipe(t T) *StuckPipe {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	filling, err := w.Write(make([]byte, 16*os.Getpagesize())) // Linux's default capacity
	if err != nil {
		t.Fatalf("%v", err)
	}
	return &StuckPipe{r, w, filling}
}

// Resume starts to read. Once the program that writes has exited, the function
// returned gives all that it wrote.
func (p *StuckPipe) Resume() (written func() []byte) {
	_ = p.Writer.Close()
	read := make(chan []byte, 1)
	go func() {
		data, _ := io.ReadAll(p.Reader) // an error means that the test is over
		read <- data[min(p.filling, len(data)):]
	}()
	return func() []byte { return <-read }
}

// NoisyMpirun returns the path of MPICH's mpirun in a wrapper. Once the file
// "flood" is in the home, it prints that many bytes on its stderr, in lines of
// 99 x's, and then makes the file "flooded".
func (c *Cluster) NoisyMpirun(bytes int) string {
	c.t.Helper()
	const path = Shared + "/noisy/mpirun"
	c.Head.WriteFile(path, fmt.Sprintf(`#!/bin/sh
if [ $# -gt 1 ]; then # and not a question about its version
	(until [ -e flood ]; do sleep 0.05; done; yes "$(printf %%99s | tr ' ' x)" | head -c %d; touch flooded) >&2 &
fi
exec %s "$@"
`, bytes, MPICH5.Mpirun(c.t)), 0o755)
	return path
}
