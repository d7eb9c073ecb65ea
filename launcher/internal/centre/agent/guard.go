package agent

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// The agent is two processes, so that whichever is killed the other ends the job.
// The guard comes first, and starts the agent proper with this argument and a
// socket. On it the guard sends each signal that it gets as one byte, and the agent
// sends notes.
const (
	guarded = "guarded"
	guardFD = 3
)

// A note is one of these bytes, a text and a NUL, which no path can hold.
const (
	noteOwn     = '+' // and a path
	noteDisown  = '-' // and a path
	noteAlive   = '.' // and the time to the next such note
	noteRemains = 'r' // and a Remains in JSON
)

var errGuard = errors.New("the agent's guard was killed")

func guard(signals <-chan os.Signal) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	ours, theirs, err := proctree.SocketPair()
	if err != nil {
		return 0, err
	}
	tree := proctree.New()
	exited := make(chan proctree.Status, 1)
	pid, err := tree.Start(proctree.Spec{
		Path: self, Args: []string{os.Args[0], task.AgentRole, guarded}, Env: os.Environ(),
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr, guardFD: theirs}, Outlive: true,
	}, func(status proctree.Status) { exited <- status })
	if err != nil {
		return 0, fmt.Errorf("starting %s: %w", self, err)
	}
	_ = theirs.Close()
	proctree.Rename("job-guard") // survives "pkill -9 gorun", to clean up after it
	go func() {
		for sig := range signals {
			_, _ = ours.Write([]byte{byte(sig.(syscall.Signal))}) // the agent may have gone
		}
	}()

	var remains Remains
	owned, stoodStill := readNotes(ours, launcherGone, &remains)
	if stoodStill {
		tree.Signal(pid, syscall.SIGKILL)
	}
	status := <-exited
	remains.end(tree)
	proctree.Kill(func() []proctree.Process { return tree.Descendants(nil) })
	for path := range owned {
		_ = os.RemoveAll(path) // there is nobody left to tell
	}
	switch {
	case stoodStill:
		return 0, errors.New("the agent had been suspended, or was stuck, so its guard ended its ranks")
	case status.Signal != "":
		return 0, errors.New("the agent was killed by " + status.Signal)
	}
	return status.Code, nil
}

// readNotes returns the paths to remove, once the agent has gone or has stood still
// for too long. Its silence is counted in beats, so that a scheduler may suspend
// both processes together. Once abandoned returns true, it waits for only a few beats.
// It keeps remains up to date.
func readNotes(agent *os.File, abandoned func() bool, remains *Remains) (owned map[string]bool, stoodStill bool) {
	const fewBeats = 3
	owned = map[string]bool{}
	notes, note := bufio.NewReader(agent), ""
	var beat time.Duration
	for missed := 0; missed < wire.Beats && (missed < fewBeats || !abandoned()); {
		if beat > 0 {
			_ = agent.SetReadDeadline(time.Now().Add(beat)) // it is open, and a socket
		}
		more, err := notes.ReadString(0)
		note += more
		if errors.Is(err, os.ErrDeadlineExceeded) {
			missed++
			continue
		} else if err != nil {
			return owned, false
		}
		switch text := strings.TrimSuffix(note[1:], "\x00"); note[0] {
		case noteOwn:
			owned[text] = true
		case noteDisown:
			delete(owned, text)
		case noteRemains:
			_ = json.Unmarshal([]byte(text), remains) // the agent wrote it
		case noteAlive:
			beat, _ = time.ParseDuration(text)
		}
		missed, note = 0, ""
	}
	return owned, true
}

// launcherGone reports whether the connection on standard input has been closed.
// An agent that dialled back has another, of which the guard knows nothing.
func launcherGone() bool {
	if _, ticket := task.Job(); ticket != "" {
		return false
	}
	fds := []unix.PollFd{{Fd: int32(syscall.Stdin)}}
	n, _ := unix.Poll(fds, 0)
	return n > 0 && fds[0].Revents&unix.POLLHUP != 0
}

// guardLink is the agent's end of the socket.
type guardLink struct{ socket *os.File }

func (l guardLink) note(kind byte, text string) {
	_, _ = l.socket.WriteString(string(kind) + text + "\x00") // the read in serve tells if it has gone
}

func (l guardLink) Own(path string)    { l.note(noteOwn, path) }
func (l guardLink) Disown(path string) { l.note(noteDisown, path) }

func (l guardLink) Clear(remains Remains) {
	text, _ := json.Marshal(remains) // it is strings and a number
	l.note(noteRemains, string(text))
}

func (l guardLink) Expect(timeout time.Duration) {
	beat := max(timeout/wire.Beats, time.Millisecond)
	go func() {
		for ; ; time.Sleep(beat) {
			l.note(noteAlive, beat.String())
		}
	}()
}
