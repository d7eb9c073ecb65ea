package job

import (
	"context"
	"crypto/rand"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/pmi"
	"github.com/gorun/gorun/launcher/internal/queue"
)

const (
	forever = time.Duration(math.MaxInt64)
	tick    = 250 * time.Millisecond
)

// attempt is one start of the ranks, on agents of its own. One goroutine owns
// it, and handles events while it awaits something. Others post to it.
type attempt struct {
	*Job
	outcome.Attempt
	id     string
	events *queue.Queue[func()]
	// starting ends with the first ending, and lasting with the attempt.
	starting, lasting   context.Context
	stopStarting, close context.CancelFunc

	// These decide what events mean, which differs for an elastic job.
	onExit func(*process)
	onLost func(n *node, why string)
	onStep func()

	store *gloo.Store
	// hub is nil where another launcher serves PMI. Mapping is its layout.
	hub     *pmi.Hub
	mapping string
	nodes   []*node
	// head is an agent on this machine that runs other launchers, and no rank.
	head      *node
	lostHosts []string

	processes sync.Map // of *process by id, which the output goroutines read too
	lastID    int
	ranks     []*process
	live      int
	fed       bool
	// launched is when the first ranks started.
	launched time.Time

	helpers        []*helper
	mpirun         *helper
	mpirunEnv      []string
	claims         map[int]claim // by rank
	delegateFailed bool

	// freshAborts counts those whose explanation may still be on its way.
	freshAborts int

	endings  []*outcome.Ending
	stopping bool
	waited   wait
}

func (j *Job) newAttempt(number int) *attempt {
	a := &attempt{Job: j, id: strings.ToLower(rand.Text()[:16]), events: queue.New[func()](), store: gloo.NewStore(), claims: map[int]claim{}}
	a.Number, a.Started = number, time.Now()
	a.lasting, a.close = context.WithCancel(context.WithoutCancel(j.ctx))
	a.starting, a.stopStarting = context.WithCancel(a.lasting)
	a.onExit, a.onLost, a.onStep = a.failOnExit, a.failOnLoss, func() {}
	return a
}

func (a *attempt) post(event func()) { a.events.Put(event) }

func (a *attempt) after(d time.Duration, event func()) *time.Timer {
	return time.AfterFunc(d, func() { a.post(event) })
}

// background runs work elsewhere, and then the event that it returns.
func (a *attempt) background(work func() (then func())) {
	go func() { a.post(work()) }()
}

// await handles events until done, and reports whether that came within limit.
// What, which may be nil, tells the user what is awaited if it takes long.
func (a *attempt) await(limit time.Duration, what func() string, done func() bool) bool {
	if done() {
		return true
	}
	defer a.showWait(nil)
	timeout, ticks := time.NewTimer(limit), time.NewTicker(tick)
	defer timeout.Stop()
	defer ticks.Stop()
	for !done() {
		select {
		case <-a.events.Ready():
			for _, event := range a.events.Take() {
				event()
			}
		case sig := <-a.Signals:
			a.signalled(sig)
		case <-ticks.C:
			a.checkLimits()
			a.showWait(what)
		case <-timeout.C:
			return false
		}
		a.onStep()
	}
	return true
}

// during runs one step of the start-up, which --start-timeout bounds, while
// events are handled. It reports whether the start-up can go on.
func (a *attempt) during(what string, step func(context.Context) error) bool {
	over := false
	a.background(func() func() {
		ctx, cancel := a.startContext()
		defer cancel()
		err := step(ctx)
		return func() {
			over = true
			a.cannotStart(err)
		}
	})
	a.await(forever, func() string { return what }, func() bool { return over })
	return !a.ending()
}

// end records a reason for the attempt to end.
func (a *attempt) end(e *outcome.Ending) {
	if e.At.IsZero() {
		e.At = time.Now()
	}
	a.endings = append(a.endings, e)
	a.stopStarting()
}

func (a *attempt) ending() bool { return len(a.endings) > 0 }

// cannotStart ends the attempt if err is not nil. Once it is ending, errors only
// echo that.
func (a *attempt) cannotStart(err error) {
	if err != nil && !a.ending() {
		a.end(&outcome.Ending{Kind: outcome.NotStarted, Status: 1, Message: err.Error()})
	}
}
