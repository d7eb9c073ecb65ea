package gloo

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

// BenchmarkGlobalMeeting measures the launcher's share of the largest meeting
// of hvd.init(), which holds two of them, for hosts of 8 ranks. The cost of the
// transport is not in it.
func BenchmarkGlobalMeeting(b *testing.B) {
	for _, hosts := range []int{8, 32, 128, 512} {
		b.Run(fmt.Sprint(hosts, "x8"), func(b *testing.B) {
			size := hosts * 8
			var names []string
			for rank := range size {
				names = append(names, fmt.Sprint("n", rank/8))
			}
			store, sent, held := NewStore(), 0, 0
			peers := make([]*Peer, hosts)
			for i := range peers {
				peers[i] = store.Connect(func(data []byte) { sent += len(data) })
			}
			ask := func(peer *Peer, op op, key string, value []byte) {
				if err := peer.Receive(message{Op: op, Scope: "global", Key: key, Value: value}.encode()); err != nil {
					b.Fatal(err)
				}
			}
			value := pack(addresses(size - 1))
			for b.Loop() {
				store.Reset(hostfile.Place(names))
				sent = 0
				for rank := range size {
					ask(peers[rank/8], opPut, fmt.Sprint("rank_", rank), pack([]byte(names[rank])))
					ask(peers[rank/8], opPut, strconv.Itoa(rank), value)
				}
				for host, peer := range peers {
					for rank := range size {
						if rank < host*8+7 {
							ask(peer, opWatch, fmt.Sprint("rank_", rank), nil)
						}
						ask(peer, opWatch, strconv.Itoa(rank), nil)
					}
				}
				held = store.used
				for rank := range size {
					ask(peers[rank/8], opDelete, strconv.Itoa(rank), nil)
				}
			}
			b.ReportMetric(b.Elapsed().Seconds()*1e3/float64(b.N*hosts), "ms/host")
			b.ReportMetric(float64(sent)/1e6/float64(hosts), "MB-sent/host")
			b.ReportMetric(float64(held)/1e6, "MB-held")
		})
	}
}
