package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// stored are the types that travel as they are kept on disk, without the fields that a record leaves out.
var stored = []string{"record.Record", "lineage.Origin", "snapshot.Config", "outcome.Service"}

// fill gives every exported field a value other than zero, which is what a field
// that the encoding left out would arrive as.
func fill(v reflect.Value, depth int) {
	const maxDepth = 12 // some types hold themselves
	switch kind := v.Kind(); {
	case depth > maxDepth || !v.CanSet():
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if v.Type().Field(i).Tag.Get("json") != "-" || !slices.Contains(stored, v.Type().String()) {
				fill(v.Field(i), depth+1)
			}
		}
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), depth+1)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), depth+1)
	case kind == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key, depth+1)
		fill(value, depth+1)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case kind == reflect.String:
		v.SetString("\xff\x00") // arguments and variables need not be text
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(-7)
	case v.CanUint():
		v.SetUint(7)
	case v.CanFloat():
		v.SetFloat(0.7)
	}
}

func TestEveryMessageSurvivesTheWire(t *testing.T) {
	left, right := net.Pipe()
	from, to := NewConn(left), NewConn(right)
	defer from.Fail(io.EOF)
	sent := []any{Output{ID: 7, Data: bytes.Repeat([]byte("long"), 100_000)}}
	for _, kind := range kinds().types {
		if value := reflect.New(kind).Elem(); value.Type() != reflect.TypeFor[ping]() {
			fill(value, 0)
			sent = append(sent, value.Interface())
		}
	}
	for i, message := range sent {
		from.SendCall(uint32(i), message)
	}
	for i, want := range sent {
		if got, err := to.Receive(); err != nil || got.Call != uint32(i) || !reflect.DeepEqual(got.Message, want) {
			t.Fatalf("%T arrived as %+.200v, %v", want, got, err)
		}
	}
}

type recording struct {
	io.Reader
	io.WriteCloser
}

func replay(data []byte) *Conn { return NewConn(recording{bytes.NewReader(data), &net.TCPConn{}}) }

func TestAShellsChatterIsNoFrame(t *testing.T) {
	if _, err := replay([]byte("Welcome to the cluster! Your quota is full.\n")).Receive(); err == nil || !strings.Contains(err.Error(), "not a frame") {
		t.Error(err)
	}
}

func FuzzReceive(f *testing.F) {
	for _, kind := range kinds().types {
		left, right := net.Pipe()
		c, frame := NewConn(left), make([]byte, 4096)
		c.Send(reflect.Zero(kind).Interface())
		n, _ := right.Read(frame)
		c.Fail(io.EOF)
		f.Add(frame[:n])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c := replay(data)
		for frames := 0; ; frames++ {
			frame, err := c.Receive()
			if err != nil {
				return
			}
			if frame.Message == nil || frames*headerSize > len(data) {
				t.Fatalf("frame %d is %+v", frames, frame)
			}
		}
	})
}

func TestSilenceIsBorneForTheTimeoutAndLongerIfTheBeaconAnswers(t *testing.T) {
	for reachable, want := range map[bool]time.Duration{false: 66 * time.Second, true: 132 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			left, _ := net.Pipe()
			c, began := NewConn(left), time.Now()
			c.KeepAlive(Settings{Timeout: time.Minute}, func() bool { return reachable })
			if waited := time.Since(began); !errors.Is(c.Err(), ErrSilent) || waited != want {
				t.Errorf("reachable %v: %v after %v", reachable, c.Err(), waited)
			}
		})
	}
}

func TestAFrameIsPlacedWhenItWasSentWhateverTheOtherClockSays(t *testing.T) {
	const latency, delay = 3 * time.Millisecond, 400 * time.Millisecond
	for _, offset := range []time.Duration{-time.Hour, 0, 24 * time.Hour} {
		c := newClock()
		c.observe(time.Second+latency, time.Second+offset, unknownLag)
		// This one is held up on its way.
		got := c.observe(2*time.Second+delay, 2*time.Second+offset, latency+offset)
		if (got - 2*time.Second).Abs() > time.Millisecond {
			t.Errorf("offset %v: placed at %v, not 2s", offset, got)
		}
	}
}

func TestRareHeartbeatsKeepAConnectionUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		left, right := net.Pipe()
		conns := []*Conn{NewConn(left), NewConn(right)}
		for _, c := range conns {
			go c.KeepAlive(Settings{Timeout: time.Minute, Rest: Rest(10_000)}, func() bool { return false })
			go func() { _, _ = c.Receive() }()
		}
		time.Sleep(time.Hour)
		conns[0].Fail(io.EOF)
		if errors.Is(conns[0].Err(), ErrSilent) || errors.Is(conns[1].Err(), ErrSilent) {
			t.Error("given up")
		}
	})
}
