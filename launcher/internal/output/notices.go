package output

import (
	"sync"
	"time"
)

// patience is how long a message waits for the console before its writer moves on.
const patience = 200 * time.Millisecond

// notices carries gorun's own messages and live line to stderr. They come from
// the code that runs the job, which must be able to stop it while the console
// is stuck, so another goroutine does the writing.
type notices struct {
	screen *screen

	mu      sync.Mutex
	text    []byte
	status  string
	changed bool
	idle    chan struct{} // closed when the writing goroutine ends; nil if there is none
}

func (n *notices) Write(p []byte) (int, error) {
	n.post(func() { n.text = append(n.text, p...) })
	return len(p), nil
}

func (n *notices) setStatus(text string) {
	n.post(func() { n.status = text })
}

// post makes a change and normally returns once it is on the screen, which keeps
// it in order with the ranks' lines.
func (n *notices) post(change func()) {
	n.mu.Lock()
	change()
	n.changed = true
	if n.idle != nil {
		n.mu.Unlock()
		return
	}
	idle := make(chan struct{})
	n.idle = idle
	n.mu.Unlock()
	go n.deliver()
	select {
	case <-idle:
	case <-time.After(patience):
	}
}

func (n *notices) deliver() {
	sc := n.screen
	for {
		n.mu.Lock()
		if !n.changed {
			close(n.idle)
			n.idle = nil
			n.mu.Unlock()
			return
		}
		text, status := n.text, n.status
		n.text, n.changed = nil, false
		n.mu.Unlock()

		sc.begin()
		if status != sc.status {
			sc.eraseStatus()
			sc.status = status
		}
		if len(text) > 0 {
			if erased := sc.freshRow(); erased != nil {
				erased.showSoon()
			}
			*sc.batch = append(*sc.batch, text...)
		}
		_ = sc.flush() // stderr is where a failure would be reported
	}
}

func (n *notices) wait() {
	n.mu.Lock()
	idle := n.idle
	n.mu.Unlock()
	if idle != nil {
		<-idle
	}
}
