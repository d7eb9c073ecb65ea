// Package wire owns the protocol between the launcher and an agent: its
// messages, their framing, and each side's knowledge that the other is alive.
package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/gorun/gorun/launcher/internal/common/queue"
)

// MaxFrame bounds a message's encoded size.
const MaxFrame = 128 << 20

// maxUnsent bounds the frames that wait to be written. Output and Input have much
// smaller windows of their own, so only a peer that has stopped reading meets it.
const maxUnsent = 1 << 30

// A frame is a header and then its message in CBOR.
type header struct {
	Kind       uint8
	Call, Size uint32
	// Sent and Lag let the receiver place the frame on its own clock.
	Sent, Lag time.Duration
}

const headerSize = 25

// Arguments and variables are bytes, which need not be UTF-8.
var codec = sync.OnceValues(func() (cbor.UserBufferEncMode, cbor.DecMode) {
	enc, _ := cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.UserBufferEncMode()
	dec, _ := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: 1 << 22}.DecMode()
	return enc, dec
})

// Frame is a message as received.
type Frame struct {
	Message any
	// Call pairs a request with its reply, and is 0 if none is wanted.
	Call uint32
	// Sent is when the other side sent it, by this side's clock.
	Sent time.Time
}

// Conn is one end of a connection. One goroutine receives; any may send.
type Conn struct {
	stream io.ReadWriteCloser
	reader *bufio.Reader
	outbox *queue.Queue[*bytes.Buffer]
	unsent atomic.Int64 // bytes in the outbox
	clock  *clock
	heard  atomic.Bool
	// maxFrame bounds the frames that are received.
	maxFrame uint32

	once   sync.Once
	closed chan struct{}
	cause  error
}

// NewConn speaks the protocol over stream, which it then owns. A stream whose far end is not
// trusted has a method MaxFrame, which gives a lower limit than the constant.
func NewConn(stream io.ReadWriteCloser) *Conn {
	c := &Conn{stream: stream, outbox: queue.New[*bytes.Buffer](), clock: newClock(), closed: make(chan struct{})}
	c.maxFrame = MaxFrame
	if limited, ok := stream.(interface{ MaxFrame() uint32 }); ok {
		c.maxFrame = limited.MaxFrame()
	}
	c.reader = bufio.NewReader(hearing{c})
	go c.write()
	return c
}

// hearing counts any byte as a sign of life, so that a large frame on a slow
// link is not mistaken for silence.
type hearing struct{ c *Conn }

func (h hearing) Read(p []byte) (int, error) {
	n, err := h.c.stream.Read(p)
	h.c.heard.Store(true)
	return n, err
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Send queues a message, and neither waits nor keeps it.
func (c *Conn) Send(message any) { c.SendCall(0, message) }

// SendCall is Send for a request, or for the reply to one.
func (c *Conn) SendCall(call uint32, message any) {
	select {
	case <-c.closed:
		return
	default:
	}
	kind, known := kinds().numbers[reflect.TypeOf(message)]
	if !known {
		c.Fail(fmt.Errorf("%T is not a message", message))
		return
	}
	h := header{Kind: kind, Call: call}
	h.Sent, h.Lag = c.clock.stamp()
	frame := buffers.Get().(*bytes.Buffer)
	frame.Write(make([]byte, headerSize))
	enc, _ := codec()
	if err := enc.MarshalToBuffer(message, frame); err != nil {
		c.Fail(fmt.Errorf("encoding %T: %w", message, err))
		return
	}
	h.Size = uint32(frame.Len() - headerSize)
	_, _ = binary.Encode(frame.Bytes(), binary.BigEndian, h) // fits: the room was made above
	if c.unsent.Add(int64(frame.Len())) > maxUnsent {
		c.Fail(fmt.Errorf("it has not read %d MiB of messages", maxUnsent>>20))
		return
	}
	c.outbox.Put(frame)
}

func (c *Conn) write() {
	const batch = 16 << 10 // small frames share a write, and so an SSH packet
	for {
		select {
		case <-c.closed:
			return
		case <-c.outbox.Ready():
		}
		frames := c.outbox.Take()
		for i, frame := range frames {
			if i+1 < len(frames) && frame.Len()+frames[i+1].Len() < batch {
				frame.Write(frames[i+1].Bytes())
				frame, frames[i+1] = frames[i+1], frame
			} else if _, err := c.stream.Write(frame.Bytes()); err != nil {
				return // the reader learns why, after whatever is still to be read
			} else {
				c.unsent.Add(-int64(frame.Len()))
			}
			frame.Reset()
			buffers.Put(frame)
		}
	}
}

// Receive returns the next message. After an error the connection is closed.
func (c *Conn) Receive() (Frame, error) {
	for {
		frame, err := c.read()
		if err != nil {
			c.Fail(err)
			return Frame{}, c.cause
		}
		if _, ok := frame.Message.(ping); !ok {
			return frame, nil
		}
	}
}

func (c *Conn) read() (Frame, error) {
	var h header
	if err := binary.Read(c.reader, binary.BigEndian, &h); err != nil {
		return Frame{}, err
	}
	if int(h.Kind) >= len(kinds().types) || h.Size > c.maxFrame {
		return Frame{}, fmt.Errorf("not a frame of gorun's protocol (kind %d, %d bytes)", h.Kind, h.Size)
	}
	sent := c.clock.place(h.Sent, h.Lag)
	body := buffers.Get().(*bytes.Buffer)
	defer func() { body.Reset(); buffers.Put(body) }()
	if _, err := io.CopyN(body, c.reader, int64(h.Size)); err != nil {
		return Frame{}, err
	}
	message := reflect.New(kinds().types[h.Kind])
	_, dec := codec()
	if err := dec.Unmarshal(body.Bytes(), message.Interface()); err != nil {
		return Frame{}, fmt.Errorf("decoding %s: %w", message.Elem().Type(), err)
	}
	return Frame{Message: message.Elem().Interface(), Call: h.Call, Sent: sent}, nil
}

// Fail closes the connection. The first cause is the one that Err returns.
func (c *Conn) Fail(cause error) {
	c.once.Do(func() {
		c.cause = cause
		close(c.closed)
		_ = c.stream.Close() // nothing more is expected of it
	})
}

// Closed is closed with the connection.
func (c *Conn) Closed() <-chan struct{} { return c.closed }

// Err waits for the connection to close, and says why it did.
func (c *Conn) Err() error {
	<-c.closed
	return c.cause
}

// Unsent returns how many bytes of messages wait to be written.
func (c *Conn) Unsent() int64 { return c.unsent.Load() }
