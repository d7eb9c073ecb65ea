package torchrun

import (
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/tty"
)

// Terminals narrows the terminals of an output.Console to the streams that go straight to the
// console. Under torchrun only those inherit its terminal.
func (l *Logs) Terminals(console func(hostfile.Slot) tty.Request) func(hostfile.Slot) tty.Request {
	if console == nil {
		return nil
	}
	return func(slot hostfile.Slot) tty.Request {
		request := console(slot)
		for i := range streamNames {
			r := &l.ranks[slot.LocalRank][i]
			request.Streams[1+i] = request.Streams[1+i] && r.file == nil && !r.hidden
		}
		return request
	}
}
