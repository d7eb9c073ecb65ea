package task

import (
	"errors"
	"io"
	"net"
	"slices"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// Pass hands a stand-in, with its connection and its descriptors, to the agent that
// listens on socket, which is to know it by id. It is for stand-ins that came before
// their host's container had started. In this agent, the Waiter's Wait then returns.
func (w *Waiter) Pass(socket string, id int) error {
	conn, err := net.DialUnix("unix", nil, address(socket))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := sameUser(conn); err != nil {
		return err
	}
	own, err := w.conn.File()
	if err != nil {
		return err
	}
	_ = w.conn.Close()
	var fds []int
	for _, file := range append(slices.Clip(w.Files), own) {
		defer func() { _ = file.Close() }()
		_ = proctree.WithDescriptor(file, func(fd int) { fds = append(fds, fd) }) // The file is open.
	}
	request := w.Request
	request.Passed = id
	request.FDs = append(slices.Clip(w.FDs), -1)
	if err := send(conn, request, fds); err != nil {
		return err
	}
	// The other agent hangs up once it knows the stand-in.
	if answer, err := io.ReadAll(conn); err != nil || len(answer) == 0 {
		return errors.Join(errors.New("the agent did not take the stand-in"), err)
	}
	return nil
}

// Unwrap returns the stand-in that came with a request from Pass.
func (w *Waiter) Unwrap() (*Waiter, error) {
	last := len(w.Files) - 1
	if last < 0 {
		return nil, errors.New("the stand-in's connection was lost")
	}
	defer func() { _ = w.Files[last].Close() }()
	conn, err := net.FileConn(w.Files[last])
	if err != nil {
		return nil, err
	}
	passed := &Waiter{Request: w.Request, Files: w.Files[:last]}
	passed.FDs = w.FDs[:last]
	passed.conn, _ = conn.(*net.UnixConn) // Pass sends no other kind
	return passed, nil
}
