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

func TestWaitingInVainLeavesTheWholeTimeoutForAnUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, cause := time.Now(), errors.New("late")
		ctx, cancel := WithTimeout(context.Background(), time.Minute, cause)
		defer cancel()
		// This upload always makes progress, and never ends.
		r := &relay{began: began}
		r.moved.Store(int64(time.Hour))
		r.await(ctx)
		gaveUp := time.Now()
		<-ctx.Done()
		if time.Since(gaveUp) < time.Minute || time.Since(began) != 2*time.Minute || !errors.Is(context.Cause(ctx), cause) {
			t.Errorf("the wait took %v, and %v came after %v", gaveUp.Sub(began), context.Cause(ctx), time.Since(began))
		}
	})
}

func TestNobodyWaitsForAFastUpload(t *testing.T) {
	const pieces = 20
	for pause, want := range map[time.Duration]time.Duration{time.Millisecond: pieces / 2 * time.Millisecond, time.Second: pieces * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			in := new(installer)
			r, _ := in.join()
			go func() {
				defer r.settle()
				upload := &watchedUpload{relay: r, from: strings.NewReader(strings.Repeat("x", pieces)), untilHalf: pieces / 2}
				for range pieces {
					_, _ = upload.Read(make([]byte, 1))
					time.Sleep(pause)
				}
			}()
			r.await(context.Background())
			if waited := time.Since(r.began); waited != want {
				t.Errorf("with %v for each piece, a host waited %v, want %v", pause, waited, want)
			}
			time.Sleep(pieces * pause) // The upload must end before the test does.
		})
	}
}
