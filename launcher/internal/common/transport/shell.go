package transport

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	// A script's output ends with its exit status and this marker.
	reportStatus = `printf '\n%s GORUN-DONE\n' $?`
	scriptIsDone = " GORUN-DONE\n"
)

// shell is a POSIX shell on a host, which reads its commands from the stream.
// Once the stream has failed, every call does nothing and lost says why.
type shell struct {
	*stream
	lost error
	// said is the output that came before the stream failed.
	said string
	// watchdog is restarted by each answer, and by each piece of a file that passes.
	watchdog *watchdog
}

// run returns a script's output, stderr included. If the script fails, the
// error is the reason that the last tool gave, such as "Read-only file system".
func (sh *shell) run(script string) (string, error) {
	sh.begin(script)
	return sh.result()
}

// begin starts a script, whose result the caller must read.
func (sh *shell) begin(script string) {
	sh.send("{ " + script + "\n} 2>&1; " + reportStatus + "\n")
}

// runf is run with each %s replaced by a quoted argument.
func (sh *shell) runf(format string, args ...string) (string, error) {
	return sh.run(quotef(format, args...))
}

func quotef(format string, args ...string) string {
	quoted := make([]any, len(args))
	for i, arg := range args {
		quoted[i] = Quote([]string{arg})
	}
	return fmt.Sprintf(format, quoted...)
}

// send ignores errors: the next read meets the same one, and more evidence.
func (sh *shell) send(text string) {
	if sh.lost == nil {
		_, _ = io.WriteString(sh, text)
	}
}

func (sh *shell) result() (string, error) {
	if sh.lost != nil {
		return "", sh.lost
	}
	text, err := sh.readUntil(scriptIsDone)
	if err != nil {
		sh.said, sh.lost = text, err
		return "", err
	}
	sh.watchdog.restart()
	end := strings.LastIndexByte(text, '\n')
	output := strings.TrimSpace(text[:max(0, end)])
	if text[end+1:] == "0" {
		return output, nil
	}
	reason := lastWords(output[strings.LastIndexByte(output, '\n')+1:])
	if i := strings.LastIndex(reason, ": "); i >= 0 && !strings.HasSuffix(reason, "not found") {
		reason = reason[i+2:]
	}
	return output, errors.New(reason)
}

// upload writes size bytes to a file. They share the stream with the commands,
// so the shell must never read one: a full disk still drains them all, and
// anything but the closing word after them ends the shell.
//
// watch, unless it is nil, is told after each piece how much has been sent, and
// for how long the upload may now go on without a sign.
func (sh *shell) upload(path string, from content, watch func(sent int64, unseen time.Duration)) error {
	sh.send(fmt.Sprintf(`{ %[1]s
{ head -c %[2]d | { cat >%[3]s || { cat >/dev/null; false; }; }; } 2>&1; %[1]s
read -r gorun_word && [ "$gorun_word" = sent ] || exit; }
`, reportStatus, from.size, Quote([]string{path})))
	_, _ = sh.result() // only now has the shell read all of the script
	began, sent := time.Now(), int64(0)
	progress := onWrite(func(n int) {
		sent += int64(n)
		var unseen time.Duration
		if sent == from.size {
			// The last megabytes are still in SSH's window, which holds about a tenth of the agent.
			unseen = time.Since(began) / 4
		}
		sh.watchdog.allow(unseen)
		if watch != nil {
			watch(sent, unseen)
		}
	})
	if sh.lost == nil {
		_, sh.lost = io.CopyN(io.MultiWriter(sh, progress), from.reader(), from.size)
	}
	_, err := sh.result()
	sh.send("sent\n")
	return err
}

// download copies size bytes of a file to w, or fails.
func (sh *shell) download(path string, w io.Writer, size int64) error {
	// The padding makes up for a file that is short or unreadable.
	sh.send(fmt.Sprintf("cat %s /dev/zero 2>/dev/null | head -c %d\n", Quote([]string{path}), size))
	if sh.lost == nil {
		_, sh.lost = io.CopyN(io.MultiWriter(w, onWrite(func(int) { sh.watchdog.restart() })), sh, size)
	}
	return sh.lost
}

// onWrite is a writer that only reports the size of each write.
type onWrite func(n int)

func (f onWrite) Write(p []byte) (int, error) {
	f(len(p))
	return len(p), nil
}
