package output

import (
	"bytes"
	"fmt"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/launcher/internal/launchside/display"
)

// A label is what stands before each of a stream's lines.
type label struct {
	text      string
	timestamp bool
	// clock is nil for the real one.
	clock func() time.Time
}

// onDisplay returns the label as of now, in the rank's colour.
func (l label) onDisplay(rank int) display.Prefix {
	// Red would read as an error, and black or white vanishes on some backgrounds.
	colours := [...]int{36, 32, 33, 35, 34}
	text := l.now()
	prefix := display.Prefix{Text: text, Columns: display.Columns(tail.Printable([]byte(text)))}
	if stamp, ok := strings.CutSuffix(text, l.text); ok && l.text != "" {
		prefix.Text = fmt.Sprintf("%s\x1b[%dm%s\x1b[0m", stamp, colours[rank%len(colours)], l.text)
	}
	return prefix
}

func (l label) now() string {
	if !l.timestamp {
		return l.text
	}
	now := time.Now
	if l.clock != nil {
		now = l.clock
	}
	if l.text == "" {
		return now().Format(time.ANSIC + " ")
	}
	return now().Format(time.ANSIC) + l.text
}

// startsRow says whether next is the first byte of a line, or of a progress
// bar's new frame. The CR of a CRLF starts nothing.
func startsRow(previous, next byte) bool {
	return previous == '\n' || previous == '\r' && next != '\r' && next != '\n'
}

// lastRow returns the index at which data's unfinished row begins, which is
// len(data) after a final newline, or -1 if the row began before data.
func lastRow(previous byte, data []byte) int {
	if data[len(data)-1] == '\n' {
		return len(data)
	}
	for i := len(data) - 1; i > 0; i-- {
		if startsRow(data[i-1], data[i]) {
			return i
		}
	}
	if startsRow(previous, data[0]) {
		return 0
	}
	return -1
}

// AppendRows appends data to dst with prefix at the start of every row.
// previous is the byte that came before data.
func AppendRows(dst []byte, prefix string, previous byte, data []byte) []byte {
	hasReturns := bytes.IndexByte(data, '\r') >= 0
	for line := range bytes.Lines(data) {
		for len(line) > 0 {
			row := line
			if hasReturns {
				if end := bytes.IndexByte(line, '\r'); end >= 0 {
					row = line[:end+1]
				}
			}
			if startsRow(previous, row[0]) {
				dst = append(dst, prefix...)
			}
			dst = append(dst, row...)
			previous, line = row[len(row)-1], line[len(row):]
		}
	}
	return dst
}
