package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/gorun/gorun/launcher/internal/record"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// serve answers one caller's one request.
func (s *Server) serve(conn net.Conn) {
	talk := wire.NewTalk(conn)
	var q request
	if talk.Receive(&q) != nil {
		return
	}
	s.change(func() { s.callers++ })
	defer s.change(func() { s.callers-- })
	respond(talk, func(ctx context.Context, send func(reply) error) reply {
		var last reply
		if err := s.answer(ctx, q, send, &last); err != nil {
			last.Refusal = err.Error()
		}
		if last.Job = new(s.Record().Job); last.Job.Over() {
			<-s.ended.Done() // so that the caller finds the record final
		}
		return last
	})
}

// respond sends the replies of answer, and beats meanwhile. Its context ends when
// the caller goes.
func respond(talk *wire.Talk, answer func(context.Context, func(reply) error) reply) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_ = talk.Receive(new(request)) // none comes
		cancel()
	}()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(beat):
				_ = talk.Send(reply{})
			}
		}
	}()
	_ = talk.Send(answer(ctx, func(r reply) error { return talk.Send(r) })) // the caller may have gone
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
		sig, err := parseSignal(q.Signal)
		if err != nil {
			return err
		}
		s.Job.Tell(run.Signalled{Signal: sig})
	case askRestart:
		err = s.restart(ctx)
	}
	return err
}

// restart returns once the next attempt runs.
func (s *Server) restart(ctx context.Context) error {
	before := s.Record()
	if before.State != record.Running {
		return fmt.Errorf("it is %s; only a running job can be restarted", before.State)
	}
	s.Job.Tell(run.RestartAsked{})
	if !s.await(ctx, func() bool { now := s.Record(); return now.Restarts > before.Restarts && now.State == record.Running }) {
		return errors.New("it ended instead: " + s.Record().Message)
	}
	return nil
}

func (s *Server) sendLogs(ctx context.Context, q request, send func(reply) error) (err error) {
	more, finish := s.history.replay(q, func(c record.Chunk) error { return send(reply{Output: &c}) })
	defer finish()
	s.await(ctx, func() bool {
		whole := s.ended.Err() != nil
		err = more()
		return err != nil || whole || !q.Follow
	})
	return err
}
