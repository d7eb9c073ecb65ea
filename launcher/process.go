package launcher

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/capability/setup"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/common/visible"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
	"github.com/gorun/gorun/launcher/internal/launchside/control"
	"github.com/gorun/gorun/launcher/internal/launchside/detach"
)

// RunHelper does the work that this process was started for, if it is an agent, a
// detached launcher or one of their helpers. The caller must then exit with status.
func RunHelper(args []string) (status int, ok bool) {
	var err error
	switch {
	case len(args) < 2:
		return 0, false
	case args[1] == task.AgentRole:
		status, err = agent.Main(args[2:], agentSides())
	case args[1] == transport.RelayRole:
		err = transport.ServeCopy(args[2:])
	case args[1] == setup.Role:
		err = setup.Report()
	case args[1] == task.RankRole:
		status, err = task.Rank(args[2:])
	case args[1] == detach.RelayRole:
		err = detach.Relay()
	case args[1] == detach.LauncherRole:
		defer transport.HoldCopy(func(string) {})()
		status, err = runDetached()
	case args[1] == control.ProxyRole:
		err = control.Proxy(stdio())
	case os.Getenv(task.RemoteShellVariable) != "":
		status, err = task.RemoteShell(args[1:])
	default:
		return 0, false
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "gorun:", Visible(err.Error()))
		return 1, true
	}
	return status, true
}

// NotifySignals returns the channel for Console.Signals. A signal that was
// ignored when the process started stays ignored.
func NotifySignals() <-chan os.Signal {
	// A reader that goes away then shows as an error, and the job ends in order.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, proctree.JobSignals()...)
	return signals
}

// NewLog returns a Console.Log that writes plain lines.
func NewLog(w io.Writer, verbose bool) zerolog.Logger {
	log := zerolog.New(logWriter{w})
	if verbose {
		return log.Level(zerolog.DebugLevel)
	}
	return log.Level(zerolog.InfoLevel)
}

// Visible spells out the characters that a terminal would obey instead of
// showing, as gorun does in its own messages. Tabs and newlines stay.
func Visible(text string) string { return visible.Text(text) }

// logWriter turns zerolog's events into gorun's messages.
type logWriter struct{ w io.Writer }

func (l logWriter) Write(data []byte) (int, error) {
	var logged struct{ Level, Message string }
	if err := json.Unmarshal(data, &logged); err != nil {
		return 0, err
	}
	level, _ := zerolog.ParseLevel(logged.Level)                                                 // an unknown one gets no label
	_, _ = io.WriteString(l.w, formatMessage(event.Message{Level: level, Text: logged.Message})) // there is nowhere else to say it
	return len(data), nil
}

func formatMessage(m event.Message) string {
	label := "gorun: "
	if m.Level == zerolog.WarnLevel {
		label += "warning: "
	}
	return label + Visible(m.Text) + "\n"
}
