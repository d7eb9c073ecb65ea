package control

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/tty"
	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// jsonVersion changes only if a field of --json is removed or changes its meaning.
const jsonVersion = 1

func (c Command) printJSON(value any) error {
	out := json.NewEncoder(c.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

// printText takes text that ranks have had a hand in.
func (c Command) printText(text string) error {
	_, err := io.WriteString(c.Stdout, visible.Text(strings.TrimRight(text, "\n"))+"\n")
	return err
}

func (c Command) printStacks(last reply) error {
	if !c.JSON {
		return c.printText(last.Text)
	}
	fields := map[string]any{}
	if err := json.Unmarshal(last.JSON, &fields); err != nil {
		return err
	}
	fields["version"], fields["id"] = jsonVersion, last.Job.ID
	return c.printJSON(fields)
}

// printScreen draws one of top's screens over the last. In a pipe they follow each other.
func (c Command) printScreen(screen string, escapes bool) error {
	rows := strings.Split(visible.Text(strings.TrimRight(screen, "\n")), "\n")
	text := strings.Join(rows, "\n") + "\n\n"
	if user := tty.Of(c.Stdout); user != nil && escapes {
		width, height := user.Size()
		text = "\x1b[H"
		for _, row := range rows {
			// The first row names the straggler, and is the only one that may wrap.
			if text != "\x1b[H" {
				row = fmt.Sprintf("%.*s", width-1, row)
			}
			height -= 1 + len([]rune(row))/width
			if height > 0 {
				text += row + "\x1b[K\n"
			}
		}
		text += "\x1b[J"
	}
	_, err := io.WriteString(c.Stdout, text)
	return err
}
