package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"

	"github.com/gorun/gorun/launcher/internal/common/admit"
	"github.com/gorun/gorun/launcher/internal/launchside/tcpstore"
)

// serveStore serves a new, empty store of PyTorch's until stop is called. Like PyTorch's own, it
// listens on every address. Warn is told of the first client that had to be dropped.
func serveStore(port int, warn func(string)) (stop func(), err error) {
	socket, err := net.Listen("tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return nil, fmt.Errorf("cannot serve PyTorch's store on port %d: %w", port, cause(err))
	}
	ctx, cancel := context.WithCancel(context.Background())
	store := tcpstore.New()
	var once sync.Once
	go admit.Serve(socket, admit.Many, func(conn net.Conn, keep func() bool) {
		defer func() { _ = conn.Close() }()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		err := store.Serve(conn, func() { keep() })
		_, hungUp := errors.AsType[*net.OpError](err)
		if !hungUp && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, tcpstore.ErrStranger) {
			once.Do(func() {
				warn(fmt.Sprintf("PyTorch's store dropped the client at %s: %v; with %s=1, rank 0 serves the store", conn.RemoteAddr(), err, OwnStoreVariable))
			})
		}
	})
	return func() {
		_ = socket.Close()
		cancel()
	}, nil
}

// OwnStoreVariable is PyTorch's name for having rank 0 serve the store, and not its launcher.
const OwnStoreVariable = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"
