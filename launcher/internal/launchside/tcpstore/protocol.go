package tcpstore

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/gorun/gorun/launcher/internal/common/queue"
)

// These are the operations, numbered as in PyTorch's TCPStoreBackend.hpp.
const (
	opValidate = iota
	opSet
	opCompareSet
	opGet
	opAdd
	opCheck
	opWait
	opCountKeys
	opDelete
	opAppend
	opMultiGet
	opMultiSet
	opCancelWait
	opPing
	opQueuePush
	opQueuePop
	opQueueLen
	opListKeys
	opBarrier
)

// arguments has a letter for each argument of an operation: k for a key, v for a value, n for a
// number of 64 bits and w for one of 32. After a *, the rest is repeated as often as a count says.
var arguments = [...]string{
	opValidate: "w", opSet: "kv", opCompareSet: "kvv", opGet: "k", opAdd: "kn", opCheck: "*k", opWait: "*k", opCountKeys: "",
	opDelete: "k", opAppend: "kv", opMultiGet: "*k", opMultiSet: "*kv", opCancelWait: "", opPing: "w",
	opQueuePush: "kv", opQueuePop: "k", opQueueLen: "k", opListKeys: "", opBarrier: "kn",
}

// These are the replies to a check, and to a wait.
const (
	ready, notReady            = 0, 1
	stopWaiting, waitCancelled = 0, 1
)

// greeting is the request with which every client begins.
var greeting = binary.NativeEndian.AppendUint32([]byte{opValidate}, 0x3C85F7CE)

// ErrStranger is Serve's error for a caller that does not begin as PyTorch's client does.
var ErrStranger = errors.New("the caller is no client of PyTorch's store")

// A request is an operation with its arguments, sorted by their kinds.
type request struct {
	op     byte
	keys   []string
	values [][]byte
	number int64
	word   []byte
	// size is what the request counts for against maxRequest.
	size uint64
}

func readRequest(in *bufio.Reader) (*request, error) {
	op, err := in.ReadByte()
	if err != nil {
		return nil, err
	}
	if int(op) >= len(arguments) {
		return nil, fmt.Errorf("it asked for operation %d, which gorun does not know", op)
	}
	q, kinds, times := &request{op: op}, arguments[op], uint64(1)
	if kinds != "" && kinds[0] == '*' {
		kinds, err = kinds[1:], binary.Read(in, binary.NativeEndian, &times)
	}
	for ; times > 0 && err == nil; times-- {
		for i := 0; i < len(kinds) && err == nil; i++ {
			err = q.readArgument(in, kinds[i])
		}
	}
	return q, err
}

func (q *request) readArgument(in *bufio.Reader, kind byte) error {
	switch kind {
	case 'n':
		return binary.Read(in, binary.NativeEndian, &q.number)
	case 'w':
		q.word = make([]byte, 4)
		_, err := io.ReadFull(in, q.word)
		return err
	}
	var length uint64
	if err := binary.Read(in, binary.NativeEndian, &length); err != nil {
		return err
	}
	q.size += min(length, maxRequest) + overhead
	switch {
	case kind == 'k' && length > maxKey:
		return fmt.Errorf("a key of over %d KiB is %w", maxKey>>10, ErrLimit)
	case q.size > maxRequest:
		return fmt.Errorf("a request of over %d MiB is %w", maxRequest>>20, ErrLimit)
	}
	// The buffer grows as the bytes come, so a length alone takes no memory.
	var data bytes.Buffer
	_, err := io.CopyN(&data, in, int64(length))
	if kind == 'k' {
		q.keys = append(q.keys, data.String())
	} else {
		q.values = append(q.values, bytes.Clone(data.Bytes()))
	}
	return err
}

// A client is one connection.
type client struct {
	// awaited has the keys that its wait still lacks. The store's lock guards it.
	awaited map[string]bool

	// unsent holds the replies, each in its parts.
	unsent *queue.Queue[[][]byte]
	// sending is held while replies are written, and keeps them in order.
	sending sync.Mutex
}

// reply queues parts of a reply, and never waits. So a client that does not read holds up no other.
func (c *client) reply(parts ...[]byte) { c.unsent.Put(parts) }

func (c *client) replyNumber(n int64) { c.reply(binary.NativeEndian.AppendUint64(nil, uint64(n))) }

func (c *client) replyValue(value []byte) {
	c.reply(binary.NativeEndian.AppendUint64(nil, uint64(len(value))), value)
}

// flush writes the queued replies. After an error, out keeps returning it.
func (c *client) flush(out *bufio.Writer) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	for _, parts := range c.unsent.Take() {
		for _, part := range parts {
			_, _ = out.Write(part)
		}
	}
	return out.Flush()
}

// Serve answers one client until its stream ends, and returns why it did. It calls greeted once
// the caller has begun as a client does. The caller of Serve then closes the stream.
func (s *Store) Serve(stream io.ReadWriter, greeted func()) error {
	in, out := bufio.NewReader(stream), bufio.NewWriter(stream)
	first := make([]byte, len(greeting))
	if _, err := io.ReadFull(in, first); err != nil || !bytes.Equal(first, greeting) {
		return ErrStranger
	}
	greeted()
	c := &client{awaited: map[string]bool{}, unsent: queue.New[[][]byte]()}
	ended := make(chan struct{})
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.forget(c)
		close(ended)
	}()
	// Another client's request may end this one's wait.
	go func() {
		for {
			select {
			case <-ended:
				return
			case <-c.unsent.Ready():
				_ = c.flush(out) // The loop below gets the same error.
			}
		}
	}()
	for {
		q, err := readRequest(in)
		if err == nil {
			err = s.do(c, q)
		}
		// The next request is not read until this one's reply has gone, which bounds the queue.
		if err == nil {
			err = c.flush(out)
		}
		if err != nil {
			return err
		}
	}
}

// do carries out a request, and queues its reply if it has one.
func (s *Store) do(c *client, q *request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch q.op {
	case opPing:
		c.reply(q.word)
	case opSet, opMultiSet:
		for i, key := range q.keys {
			if err := s.set(key, q.values[i]); err != nil {
				return err
			}
		}
	case opGet, opMultiGet:
		for _, key := range q.keys {
			c.replyValue(s.values[key])
		}
	case opAppend:
		return s.set(q.keys[0], append(s.values[q.keys[0]], q.values[0]...))
	case opCompareSet:
		value, err := s.compareSet(q.keys[0], q.values[0], q.values[1])
		if err != nil {
			return err
		}
		c.replyValue(value)
	case opAdd:
		sum, err := s.add(q.keys[0], q.number)
		if err != nil {
			return err
		}
		s.wake(q.keys[0], len(s.waiting[q.keys[0]]))
		c.replyNumber(sum)
	case opDelete:
		c.replyNumber(s.remove(q.keys[0]))
	case opCheck:
		if len(s.absent(q.keys)) == 0 {
			c.reply([]byte{ready})
		} else {
			c.reply([]byte{notReady})
		}
	case opWait:
		return s.await(c, s.absent(q.keys))
	case opCancelWait:
		s.forget(c)
		c.reply([]byte{waitCancelled})
	case opBarrier:
		arrived, err := s.add(q.keys[0], 1)
		if err == nil {
			err = s.await(c, q.keys)
		}
		if err == nil && arrived >= q.number {
			s.wake(q.keys[0], len(s.waiting[q.keys[0]]))
		}
		return err
	case opCountKeys:
		c.replyNumber(int64(len(s.values)))
	case opListKeys:
		c.replyNumber(int64(len(s.values)))
		for _, key := range slices.Sorted(maps.Keys(s.values)) {
			c.replyValue([]byte(key))
		}
	case opQueuePush:
		return s.push(q.keys[0], q.values[0])
	case opQueueLen, opQueuePop:
		length := len(s.queues[q.keys[0]])
		c.replyNumber(int64(length))
		if q.op == opQueuePop && length > 0 {
			c.replyValue(s.pop(q.keys[0]))
		}
	}
	return nil
}
