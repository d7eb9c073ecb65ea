package display

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// glass is a terminal of 20 by 6 that knows only what a Display sends. The end-to-end
// tests use tmux.
type glass struct {
	lines      [][]rune
	x, y       int
	background bool
	sent       string
}

const glassColumns, glassRows = 20, 6

var token = regexp.MustCompile(`(?s)\x1b\[([0-9;?]*)([a-zA-Z])|.`)

func (*glass) Size() (int, int)     { return glassColumns, glassRows }
func (g *glass) InForeground() bool { return !g.background }

func (g *glass) Send(data []byte) error {
	g.sent += string(data)
	for _, m := range token.FindAllStringSubmatch(string(data), -1) {
		n, _ := strconv.Atoi(m[1])
		if m[0] == "\n" || m[2] == "" && m[0] != "\r" && g.x == glassColumns {
			g.x, g.y = 0, g.y+1
		}
		for len(g.lines) <= g.y {
			g.lines = append(g.lines, nil)
		}
		for len(g.lines[g.y]) <= g.x {
			g.lines[g.y] = append(g.lines[g.y], ' ')
		}
		switch {
		case m[0] == "\r":
			g.x = 0
		case m[2] == "A":
			g.y = max(g.y-n, len(g.lines)-glassRows, 0)
		case m[2] == "C":
			g.x += max(n, 1)
		case m[2] == "J":
			clear(g.lines[g.y+1:])
			fallthrough
		case m[2] == "K":
			g.lines[g.y] = g.lines[g.y][:g.x]
		case m[2] == "" && m[0] != "\n":
			g.lines[g.y][g.x] = []rune(m[0])[0]
			g.x++
		}
	}
	return nil
}

// String has "|" between the rows, and "_" for a cursor that is not in the first column.
func (g *glass) String() string {
	var rows []string
	for y, line := range g.lines {
		text := string(line)
		if y == g.y && g.x > 0 {
			text = string(line[:g.x]) + "_" + string(line[g.x:])
		}
		rows = append(rows, strings.TrimRight(text, " "))
	}
	return strings.TrimRight(strings.Join(rows, "|"), "|")
}

// play runs steps such as "0 text" (rank 0 prints), "0." (it exits), "say text",
// "status text", "prompt" and "edit" (rank 0 gets the keyboard) and "type text". Each is
// followed by a pause. With cut, a rank's text arrives one byte at a time.
func play(t *testing.T, cut bool, steps ...string) *glass {
	g := &glass{}
	synctest.Test(t, func(*testing.T) {
		d := New(g, false)
		var canvases [8]*Canvas
		for rank := range canvases {
			canvases[rank] = d.Open(rank, 0, func() Prefix { return Prefix{fmt.Sprint(rank, ":"), 2} })
		}
		for _, step := range steps {
			switch who, text, _ := strings.Cut(step, " "); {
			case who == "say":
				d.Say(text + "\n")
			case who == "status":
				d.SetStatus(text)
			case who == "prompt", who == "edit":
				d.SetPrompt(Prompt{Editing: who == "edit"})
			case who == "type":
				_ = g.Send([]byte(text + "\n"))
				d.Typed(text)
			case who == "background":
				d.change(func() { g.background = true })
			case strings.HasSuffix(who, "."):
				_ = canvases[who[0]-'0'].Close()
			case cut:
				for i := range len(text) {
					_ = canvases[who[0]-'0'].Write([]byte{text[i]})
				}
			default:
				_ = canvases[who[0]-'0'].Write([]byte(text))
			}
			time.Sleep(time.Second)
			synctest.Wait()
		}
	})
	return g
}

func TestTheScreen(t *testing.T) {
	const up, erase = "\x1b[A", "\x1b[2K"
	long := strings.Repeat("x", 18)
	for _, c := range []struct {
		name, want string
		steps      []string
	}{
		{"lines", "0:a|0:|1:b|0:é", []string{"0 a\n\n", "1 b\r\n", "0 é", "0."}},
		{"an unfinished line ends whole", "1:x|0:ab", []string{"0 a", "1 x\n", "0 b\n"}},
		{"dots show as they come", "0:...", []string{"0 .", "0 .."}},
		{"bars stay below lines", "1:x|note|0:9%|1:2%", []string{"1 x\n\r2%", "0 \r100%", "say note", "0 \r9%  "}},
		{"each bar's last frame is kept", "1:2%|0:9%", []string{"0 \r9%", "1 \r2%", "1.", "0 \n"}},
		{"nested bars", "1:x|0:out 2|0:in 2", []string{"0 \rout 1", "0 \n", "1 x\n", "0 \rin 1" + up, "0 \rout 2\n\rin 2" + up}},
		{"nested bars end tidily", "0:out|1:x", []string{"0 \rout\n\rin" + up, "0 \n\r  " + up + "\rout\n", "1 x\n", "0."}},
		{"a bar's position leaves no gap", "0:a|2:c", []string{"0 \ra", "2 \n\n", "2 \rc" + up + up}},
		{"nothing is left under the shell", "2:done", []string{"2 \n\n\rc" + up + up, "2 \rdone\n", "2."}},
		{"two displays of two rows", "0:a2|0:b2|1:c2|1:d2",
			[]string{"0 a1\nb1", "1 c1\nd1", "1 \r" + erase + up + erase + "c2\nd2", "0 \r" + erase + up + erase + "a2\nb2"}},
		{"a bar that is too wide", "0:" + long + "|22", []string{"0 \r" + long + "11", "0 \r" + long + "22"}},
		{"a rank cannot reach another's rows", "1:x|0:a", []string{"1 x\n", "0 " + up + up + erase + "a\x1b[2J"}},
		{"too many bars", "0:a|1:a|2:a|3:a|gorun: 3 more un...", []string{"0 \ra", "1 \ra", "2 \ra", "3 \ra", "4 \ra", "5 \ra", "6 \ra"}},
		{"a wide character is replaced whole", "0: a", []string{"0 世\ba"}},
		{"the status stays last", "0:a|note|two", []string{"status one of two", "0 a\n", "say note", "status two"}},
		{"the status is cleared", "", []string{"status waiting", "status "}},
		{"the prompt has the cursor", "1:x|1:5%|0:(Pdb) _", []string{"0 (Pdb) ", "prompt", "1 x\n\r5%"}},
		{"an answer stays with its prompt", "1:x|0:? yes|0:ok", []string{"0 ? ", "prompt", "1 x\n", "type yes", "0 ok\n"}},
		{"editing", "0:> aX_c", []string{"edit", "0 > abc\b\b\x1b[P\x1b[@X"}},
		{"editing across a wrap", "0:xxY_" + long[3:] + "|z", []string{"edit", "0 " + long + " \rz", "0 \r" + up + "\x1b[2CY"}},
		{"the background has no live rows", "0:9%", []string{"background", "0 \r1%", "1 \r1%", "0 \r9%\n"}},
	} {
		for _, cut := range []bool{false, true} {
			if cut && strings.HasPrefix(c.name, "two displays") {
				continue // a frame that pauses after a newline looks finished, so their rows mingle
			}
			if g := play(t, cut, c.steps...); g.String() != c.want {
				t.Errorf("%s (cut: %v): the screen is %q, want %q; it was sent %q", c.name, cut, g, c.want, g.sent)
			}
		}
	}
}

func TestWhatIsSent(t *testing.T) {
	for printed, want := range map[string]string{
		"a\tb \xff\n":                            "0:a\tb \xff\n",
		"\x1b[1m\x1b[31ma\nb\x1b[0mc\n":          "0:\x1b[1m\x1b[31ma\x1b[0m\n0:\x1b[1m\x1b[31mb\x1b[0mc\n",
		"\x1b[?25l\x1b[?1049h\x1b[6n\x1b(Ba\n":   "0:a\n",
		"\x1b]8;;url\x1b\\a\x1b]8;;\x1b\\\n":     "0:\x1b]8;;url\x1b\\a\x1b]8;;\x1b\\\n",
		"\x1b]0;title\a\x1b]11;?\a\x1b]broken\n": "\x1b]0;title\a0:broken\n",
	} {
		if got := play(t, false, "0 "+printed).sent; got != want {
			t.Errorf("%q: got %q, want %q", printed, got, want)
		}
	}
}

// FuzzCanvas has rank 0 print anything, which must not touch the line of another.
func FuzzCanvas(f *testing.F) {
	for _, seed := range []string{"\x1b[999999999999999999999A\x1b[999B\x1b[J", "世\x1b[D\x1b[P\u0301\x1b[9@\t\x1b[1K", "a\n\x1bM\x1b[3;9H\x1b[2X\x1b"} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, text string, editing bool) {
		steps := []string{"1 kept\n", "0 " + text, "0 " + text, "0."}
		if editing {
			steps = append([]string{"edit"}, steps...)
		}
		if g := play(t, false, steps...); !strings.Contains(g.sent, "1:kept\n") || strings.Contains(g.sent, "\x1b[2J") {
			t.Errorf("the terminal was sent %q", g.sent)
		}
	})
}
