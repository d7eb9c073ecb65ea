package pmi

import (
	"io"
	"strings"
)

// topologyKey is optional. To answer it Hydra writes a file in /tmp, which it leaves
// behind when it is killed, and which nothing tells from another job's.
const topologyKey = "PMI_hwloc_xmlfile"

// Relay carries PMI-1 or PMI-2 between a rank and another launcher's server, and
// closes both when the rank has gone. An abort goes to aborted instead. The server
// would kill every rank at once, with no grace, and if the abort only echoes
// another rank's failure, that rank's status would be lost. A barrier is passed on
// once atBarrier has returned.
func Relay(rank, server io.ReadWriteCloser, atBarrier func(), aborted func(status int, why string)) {
	defer func() { _, _ = rank.Close(), server.Close() }()
	go func() {
		_, _ = io.Copy(rank, server) // the rank learns of any failure from the close
		_ = rank.Close()
	}()
	// Requests are in lock-step and written whole, so a read is a request.
	request := make([]byte, maxLine)
	for {
		n, err := rank.Read(request)
		if err != nil {
			return
		}
		// PMI-2 puts a padded length first.
		switch line := strings.TrimLeft(string(request[:n]), "0123456789 "); {
		case strings.HasPrefix(line, "cmd=abort"):
			aborted(parseRequest(line).abort())
		case strings.HasPrefix(line, "cmd=get ") && parseRequest(line)["key"] == topologyKey:
			_, err = io.WriteString(rank, "cmd="+noSuchKey+"\n")
		case strings.HasPrefix(line, "cmd=barrier_in"), strings.HasPrefix(line, "cmd=kvs-fence"):
			atBarrier()
			fallthrough
		default:
			_, err = server.Write(request[:n])
		}
		if err != nil {
			return
		}
	}
}
