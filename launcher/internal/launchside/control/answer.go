package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"

	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// serve answers one client's one request.
func (s *Server) serve(conn net.Conn) {
	talk := wire.NewTalk(conn)
	var q request
	if talk.Receive(&q) != nil {
		return
	}
	s.change(func() { s.clients++ })
	defer s.change(func() { s.clients-- })
	respond(talk, func(ctx context.Context, send func(reply) error) reply {
		var last reply
		if err := s.answer(ctx, q, send, &last); err != nil {
			last.Refusal = err.Error()
		}
		r := s.Record()
		if r.Over() {
			<-s.ended.Done() // The client must find the record final.
			r = s.Record()
		}
		last.Job, last.Details = &r.Job, r.Details
		return last
	})
}

// respond sends the replies of answer, and keep-alives meanwhile. Its context ends when
// the client goes.
func respond(talk *wire.Talk, answer func(context.Context, func(reply) error) reply) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_ = talk.Receive(new(request)) // none comes
		cancel()
	}()
	go func() {
		for interrupt.Sleep(ctx, keepAlive) {
			_ = talk.Send(reply{})
		}
	}()
	_ = talk.Send(answer(ctx, func(r reply) error { return talk.Send(r) })) // the client may have gone
}

func (s *Server) answer(ctx context.Context, q request, send func(reply) error, last *reply) (err error) {
	switch q.Question {
	case askJob:
	case askLogs:
		err = s.sendLogs(ctx, q, send)
	case askEnd:
		s.await(ctx, func() bool { return s.ended.Err() != nil })
	case askRanks, askStacks, askTop, askSignal, askRestart:
		if s.Record().Over() {
			return nil
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.ending, cancel)()
		err = s.steer(ctx, q, send, last)
	default:
		err = fmt.Errorf("its gorun is too old to know %q", q.Question)
	}
	last.Done = err == nil
	return err
}

// steer answers what needs a job that runs. Its context ends with the job.
func (s *Server) steer(ctx context.Context, q request, send func(reply) error, last *reply) (err error) {
	switch q.Question {
	case askRanks:
		status := s.Watcher.Status(ctx)
		last.Text = status.String()
		last.JSON, err = json.Marshal(status)
	case askStacks:
		stacks := s.Watcher.Stacks(ctx)
		last.Text = stacks.Full()
		last.JSON, err = json.Marshal(stacks)
	case askTop:
		err = s.Watcher.Top(ctx, func(screen string) error { return send(reply{Screen: screen}) })
	case askSignal:
		err = s.signal(ctx, q.Signal)
	case askRestart:
		err = s.restart(ctx, send)
	}
	return err
}

func (s *Server) awaitStart(ctx context.Context) {
	s.await(ctx, func() bool { return s.Record().State != record.Starting })
}

// signal holds a signal that is meant for the ranks until there are ranks to get it.
func (s *Server) signal(ctx context.Context, name string) error {
	sig, err := parseSignal(name)
	if err != nil {
		return err
	}
	if proctree.ForRanks(sig) {
		s.awaitStart(ctx)
		if ctx.Err() != nil || !s.hasRanks() {
			return fmt.Errorf("it has no rank that could get %s", name)
		}
	}
	s.Job.Tell(run.Signalled{Signal: sig})
	return nil
}

// restart returns once the next attempt has run. Until then it passes on the job's
// warnings, such as that it keeps its old files.
func (s *Server) restart(ctx context.Context, send func(reply) error) error {
	s.awaitStart(ctx)
	if ctx.Err() != nil { // The job has ended, or the client has gone and no longer wants this.
		return errors.New("it has ended")
	}
	if s.CheckRestart != nil {
		if err := s.CheckRestart(ctx); err != nil {
			return fmt.Errorf("it was not restarted: %w", err)
		}
	}
	before := s.Record()
	var heard []string
	s.change(func() { s.listeners[&heard] = true })
	defer s.change(func() { delete(s.listeners, &heard) })
	if err := s.Job.Restart(); err != nil {
		return err
	}

	restarted := func() bool {
		s.mu.Lock()
		warnings, ran := heard, s.lastRun > before.Restarts
		heard = nil
		s.mu.Unlock()
		for _, text := range warnings {
			_ = send(reply{Warning: text}) // A client that has gone ends ctx.
		}
		return ran
	}
	// The new attempt may be so short that the job has ended by now.
	if !s.await(ctx, restarted) && !restarted() {
		return errors.New("it ended instead: " + s.Record().Message)
	}
	return nil
}

func (s *Server) sendLogs(ctx context.Context, q request, send func(reply) error) (err error) {
	s.await(ctx, func() bool {
		whole := s.ended.Err() != nil
		q.From, err = s.history.read(q.From, q.Last, func(c record.Chunk) error { return send(reply{Output: &c}) })
		q.Last = 0
		return err != nil || whole || !q.Follow
	})
	return err
}
