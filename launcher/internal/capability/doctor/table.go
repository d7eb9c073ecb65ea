package doctor

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/visible"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

const (
	checkWidth    = len("directory")
	maxHostsWidth = 22
	// maxAddresses is the longest folded list of addresses that a row shows.
	maxAddresses = 48
	// Past this many rows or problems of one check, the rest are only counted.
	maxPerCheck = 8
)

// Style is what the table is printed on.
type Style struct {
	Width  int
	Colour bool
}

func (s Style) paint(l level, text string) string {
	if !s.Colour || l == fine {
		return text
	}
	return "\x1b[" + [...]string{differs: "36", warning: "33", failure: "31"}[l] + "m" + text + "\x1b[0m"
}

// WriteTable writes the table, then each problem with its remedy, then the verdict.
func (r *Report) WriteTable(w io.Writer, style Style) error {
	var b strings.Builder
	r.writeRows(&b, style)
	r.writeProblems(&b, style)
	verdict := "No problems found on " + counted(len(r.job.Hosts), "host") + "."
	if errors, warnings := r.count(failure), counted(r.count(warning), "warning"); !r.OK() {
		verdict = fmt.Sprintf("A job would fail: %s, %s.", counted(errors, "error"), warnings)
	} else if errors > 0 {
		verdict = fmt.Sprintf("A job would start without the unfit hosts: %s, %s.", counted(errors, "error"), warnings)
	} else if len(r.problems) > 0 {
		verdict = "A job would start, with " + warnings + "."
	}
	b.WriteString("\n" + verdict + "\n")
	_, err := io.WriteString(w, b.String())
	return err
}

func (r *Report) writeRows(b *strings.Builder, style Style) {
	rows := r.rows
	if r.job.Backend != "" {
		rows = append(slices.Clip(rows), row{check: "backend", text: r.job.Backend + ": " + r.job.Reason})
	}
	names := make([][]string, len(rows))
	hostsWidth := len("HOSTS")
	for i, row := range rows {
		folded := hostfile.Fold(row.hosts)
		if row.hosts == nil || i > 0 && len(row.hosts) > 1 && len(row.hosts) == len(r.job.Hosts) {
			folded = "all"
		}
		names[i] = hostLines(folded, len(row.hosts))
		for _, line := range names[i] {
			hostsWidth = max(hostsWidth, utf8.RuneCountInString(line))
		}
	}
	line := func(check string, l level, mark, hosts, text string) {
		rest := strings.TrimRight(fmt.Sprintf("%1s %-*s  %s", mark, hostsWidth, hosts, text), " ")
		fmt.Fprintf(b, "%-*s %s\n", checkWidth, check, style.paint(l, rest))
	}
	line("CHECK", fine, "", "HOSTS", "FOUND")
	for i, row := range rows {
		if addresses := hostfile.Fold(row.addresses); addresses != "" && len(addresses) <= maxAddresses {
			row.text += " at " + addresses
		}
		if i > 0 && rows[i-1].check == row.check {
			row.check = ""
		}
		texts := wrap(row.text, style.Width-checkWidth-hostsWidth-5)
		mark := [...]string{"", "*", "!", "X"}[row.level]
		for j := range max(len(texts), len(names[i])) {
			line(row.check, row.level, mark, lineOf(names[i], j), lineOf(texts, j))
			row.check, mark = "", ""
		}
	}
	if slices.ContainsFunc(rows, func(r row) bool { return r.level != fine }) {
		meaning := "would fail a job"
		if r.count(failure) > 0 && r.OK() {
			meaning = "unfit for the job"
		}
		b.WriteString("\nX " + meaning + "   ! warning   * differs from the rest\n")
	}
}

// hostLines fits folded names into their column. Only a row of very many
// unlike names gives way to a count.
func hostLines(folded string, count int) []string {
	var lines []string
	for len(folded) > maxHostsWidth {
		cut := strings.LastIndexByte(folded[:maxHostsWidth], ',') + 1
		if cut == 0 {
			cut = maxHostsWidth
		}
		lines, folded = append(lines, folded[:cut]), folded[cut:]
	}
	if len(lines) > 2 {
		return []string{lines[0], "... (" + counted(count, "host") + ")"}
	}
	return append(lines, folded)
}

func lineOf(lines []string, i int) string {
	if i < len(lines) {
		return lines[i]
	}
	return ""
}

func (r *Report) writeProblems(b *strings.Builder, style Style) {
	seen := map[string]int{}
	hidden := 0
	for _, p := range r.problems {
		seen[p.Check]++
		if seen[p.Check] > maxPerCheck {
			hidden++
			continue
		}
		heading := p.Level.String() + ": " + p.Check + labelled(" on ", hostfile.Fold(p.Hosts))
		b.WriteString("\n" + style.paint(p.Level, heading) + "\n")
		for line := range strings.Lines(p.What + "\n" + p.Remedy) {
			indent := strings.Repeat(" ", 2+len(line)-len(strings.TrimLeft(line, " ")))
			for _, text := range wrap(line, style.Width-len(indent)) {
				b.WriteString(indent + text + "\n")
			}
		}
	}
	if hidden > 0 {
		fmt.Fprintf(b, "\nand %d more like these, which --json lists\n", hidden)
	}
}

// wrap breaks text between words. A path that is too long stays whole, so that
// it can be copied. Control characters, which a host might send, are spelt out.
func wrap(text string, width int) []string {
	var lines []string
	for _, word := range strings.FieldsFunc(visible.Text(text), func(r rune) bool { return r == ' ' || unicode.IsControl(r) }) {
		if last := len(lines) - 1; last >= 0 && utf8.RuneCountInString(lines[last]+word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// list joins the parts that are not empty.
func list(parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), ", ")
}

// labelled puts a label before a value, unless there is none.
func labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + value
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

func size(bytes int64) string {
	if bytes == hostinfo.Unlimited {
		return "unlimited"
	}
	return visible.Size(bytes)
}
