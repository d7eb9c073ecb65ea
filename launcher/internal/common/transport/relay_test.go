package transport

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheSecretGetsTheCopy(t *testing.T) {
	s := newSite(t, logIn)
	self, err := os.Executable()
	s.check(err)
	want, err := os.ReadFile(self)
	s.check(err)
	server := exec.Command(self, RelayRole, "1h")
	server.Env = []string{"SSH_CONNECTION=127.0.0.1 1 127.0.0.1 22"}
	input, err := server.StdinPipe()
	s.check(err)
	output, err := server.StdoutPipe()
	s.check(err)
	s.check(server.Start())
	defer func() {
		s.check(input.Close())
		s.check(server.Wait())
	}()
	line, err := bufio.NewReader(output).ReadString('\n')
	s.check(err)
	from := parseOffer(strings.TrimSpace(line), time.Minute)
	if from == nil {
		t.Fatalf("%q is no offer", line)
	}
	for shown, size := range map[string]int{from.secret: len(want), strings.ToLower(from.secret): 0, from.secret[1:]: 0, "": 0} {
		conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(from.address))
		s.check(err)
		_, err = io.WriteString(conn, shown+"\n")
		s.check(errors.Join(err, conn.CloseWrite()))
		got, _ := io.ReadAll(conn)
		s.check(conn.Close())
		if string(got) != string(want[:size]) {
			t.Errorf("showing %q got %d bytes, want %d", shown, len(got), size)
		}
	}
}

func TestAnOfferHoldsOnlyAnAddressAndASecret(t *testing.T) {
	secret := strings.Repeat("A", 26)
	for _, line := range []string{"", "10.0.0.1:7", "n1:7 " + secret, "10.0.0.1:7 short", "10.0.0.1:7 " + secret + "\nend"} {
		if parseOffer(line, time.Minute) != nil {
			t.Errorf("%q was accepted", line)
		}
	}
}

func TestTheTimeoutMeasuresSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("late")
		ctx, cancel := WithTimeout(context.Background(), time.Minute, cause)
		defer cancel()
		w := watchdogOf(ctx)
		w.pause()
		time.Sleep(time.Hour)
		w.allow(time.Hour)
		time.Sleep(time.Hour - time.Second)
		w.restart()
		last := time.Now()
		<-ctx.Done()
		if time.Since(last) != time.Minute || !errors.Is(context.Cause(ctx), cause) {
			t.Errorf("%v came after %v of silence", context.Cause(ctx), time.Since(last))
		}
	})
}

// waitingHosts returns a relay with one upload and eight hosts that wait, and the count of further uploads.
func waitingHosts(ping func() error) (*relay, *atomic.Int32) {
	in, uploads := new(installer), new(atomic.Int32)
	r := in.join()
	r.await(context.Background(), ping)
	for range 8 {
		go func() {
			if in.join().await(context.Background(), ping) != "" {
				uploads.Add(1)
			}
		}()
	}
	synctest.Wait()
	return r, uploads
}

func TestOneHostTakesOverFromAnUploadThatFailsOrStandsStill(t *testing.T) {
	for _, fails := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			r, uploads := waitingHosts(func() error { return nil })
			defer r.settle(nil)
			if fails {
				r.release()
			}
			for uploads.Load() == 0 {
				time.Sleep(time.Second)
			}
			watch := r.watch(1000)
			for sent := range int64(100) {
				watch(sent, 0)
				time.Sleep(time.Second)
			}
			watch(1000, time.Minute)
			time.Sleep(time.Minute)
			if uploads.Load() != 1 {
				t.Errorf("%d hosts took over, want 1", uploads.Load())
			}
		})
	}
}

func TestNobodyTakesOverBecauseTheLaunchersLinkIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const outage = 10 * time.Second
		restored := time.Now().Add(outage)
		r, uploads := waitingHosts(func() error { time.Sleep(time.Until(restored)); return nil })
		defer r.settle(nil)
		time.Sleep(outage * 3 / 2) // TCP resumes late.
		r.watch(1000)(1, time.Minute)
		time.Sleep(time.Minute)
		if uploads.Load() != 0 {
			t.Errorf("%d hosts took over", uploads.Load())
		}
	})
}

func TestNobodyWaitsForAFastUpload(t *testing.T) {
	const pieces = 20
	for pause, want := range map[time.Duration]bool{time.Millisecond: true, time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			r := new(installer).join()
			watch := r.watch(pieces)
			for sent := range int64(pieces/2 + 1) {
				watch(sent, 0)
				time.Sleep(pause)
			}
			if r.isSettled() != want {
				t.Errorf("with %v for each piece, the waiting is over: %v, want %v", pause, !want, want)
			}
		})
	}
}

func TestAFetchMayOutlastTheTimeoutWhileItMoves(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("needs bash")
	}
	const timeout, pause, pieces, piece = 4 * fetchTick, fetchTick / 10, 50, 64 << 10
	s := newSite(t, logIn)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	defer func() { _ = listener.Close() }()
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer func() { _ = conn.Close() }()
		_, _ = bufio.NewReader(conn).ReadString('\n')
		for range pieces {
			_, _ = conn.Write(make([]byte, piece))
			time.Sleep(pause)
		}
	}()
	host, err := startProcess(Route{}, "", []string{"/bin/sh"}, []string{"PATH=" + os.Getenv("PATH")})
	s.check(err)
	defer host.close()
	ctx, cancel := WithTimeout(context.Background(), timeout, errNoAnswer)
	defer cancel()
	from := parseOffer(listener.Addr().String()+" "+strings.Repeat("A", 26), time.Hour)
	s.check(from.fetch(&shell{stream: host, watchdog: watchdogOf(ctx)}, pieces*piece, s.path("copy")))
	s.check(context.Cause(ctx))
}
