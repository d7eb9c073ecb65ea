package launcher

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/centre/plan"
)

// planStdin reads Options.Stdin, once the job's size is known.
func (p *planner) planStdin() error {
	text := strings.TrimSpace(p.options.Stdin)
	rank, err := strconv.ParseUint(text, 10, 31)
	switch {
	case text == "":
	case strings.EqualFold(text, "none"):
		p.spec.Stdin = plan.Stdin{Rank: -1, Only: true}
	case err != nil:
		return fmt.Errorf("--stdin: want a rank or none, not %q; to read a file, end the command with < FILE", text)
	case p.spec.Elastic == nil && int(rank) >= p.spec.NumProc:
		return fmt.Errorf("--stdin %d: the highest rank is %d", rank, p.spec.NumProc-1)
	default:
		p.spec.Stdin = plan.Stdin{Rank: int(rank), Only: true}
	}
	return nil
}
