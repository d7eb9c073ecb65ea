package snapshot

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gorun/gorun/launcher/internal/common/transport"
)

const (
	largeTree = "head -c 1000000 /dev/urandom >a; : >b; printf 12345 >c; cp a d; head -c 2000000 /dev/urandom >e"
	largeSize = 3_000_005
)

func TestLaterHostsTakeALargeCopyFromTheFirst(t *testing.T) {
	s := newSite(t, largeTree)
	j := s.start()
	var ticket string
	j.bringWhole("a", largeSize).after = func(r *Reply) { ticket = r.Ticket }
	j.bringWhole("b", 0)
	wantEqual(t, "the follower has hung up", j.host("b").peer.Load() == nil, true)
	if _, err := transport.DialBack(context.Background(), ticket); err == nil {
		t.Error("the port is still open")
	}

	t.Log("this machine takes no part")
	j.local.Store("c", true)
	j.bringWhole("c", largeSize)

	t.Log("what a rank has changed is not passed on")
	sh(t, j.host("a").Dir, "head -c 1000000 /dev/zero >a; head -c 2000000 /dev/zero >e")
	j.bringWhole("d", largeSize)

	t.Log("a small update goes directly")
	s.edit("printf 54321 >c")
	j.retake()
	j.bringWhole("b", 5)
	j.bringWhole("d", 5)
}

func TestASourcePassesOnAFileThatIsStillArriving(t *testing.T) {
	s := newSite(t, "printf 1 >a")
	j := s.start()
	a, b := j.bringWhole("a", 1), j.bringWhole("b", 1)
	s.edit("head -c 3000000 /dev/urandom >a")
	j.retake()
	begun, followed := make(chan struct{}), make(chan struct{})
	a.before = func(r Request) error {
		if r.Put != nil && r.Put.Offset == 0 {
			close(begun)
		} else if r.Put != nil && r.Put.Offset > putWindow*chunkSize {
			<-followed
		}
		return nil
	}
	b.before = func(r Request) error {
		if r.Put != nil && r.Put.Offset == putWindow*chunkSize {
			close(followed)
		}
		return nil
	}
	var source sync.WaitGroup
	source.Go(func() { wantEqual(t, "the source's error", j.try("a"), nil) })
	<-begun
	j.bringWhole("b", 0)
	source.Wait()
}

func TestAFollowerOutlastsItsSource(t *testing.T) {
	for _, fate := range []string{"fails", "stalls"} {
		t.Run(fate, func(t *testing.T) {
			j := newSite(t, largeTree).start()
			a, b := j.host("a"), j.host("b")
			begun, over := make(chan struct{}), make(chan struct{})
			end := sync.OnceFunc(func() { close(over) })
			var puts atomic.Int64
			a.before = func(r Request) error {
				if r.Put == nil {
					return nil
				}
				if puts.Add(1) == 1 {
					close(begun)
				}
				<-over
				return errors.New("cut off")
			}
			b.before = func(r Request) error {
				if r.Follow != "" && fate == "fails" {
					end()
				}
				return nil
			}
			var source sync.WaitGroup
			source.Go(func() { wantText(t, j.try("a"), "cut off") })
			<-begun
			j.bringWhole("b", largeSize)
			end()
			source.Wait()

			t.Log("the next host becomes the source")
			j.bringWhole("c", largeSize)
			j.bringWhole("d", 0)
		})
	}
}
