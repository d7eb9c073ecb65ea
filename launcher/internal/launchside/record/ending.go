package record

import (
	"errors"
	"os"
)

// EndingBytes is how much of a foreground job's output outlasts it, at least. Its log
// may have up to twice that.
const EndingBytes = 512 << 10

// An Ending is a log that holds only the end of a job's output. The job has its output in
// memory, and so never waits for the log. Both have the same positions.
type Ending struct {
	Log Log
	// start and end are the positions that the log's one file spans.
	start, end int64
}

// Save takes the last EndingBytes of the output, and writes what the log lacks of them.
func (e *Ending) Save(chunks []Chunk) error {
	if len(chunks) == 0 || chunks[len(chunks)-1].Next == e.end {
		return nil
	}
	start, end := chunks[0].Next-chunks[0].Size(), chunks[len(chunks)-1].Next
	from := start
	if e.end > 0 && start <= e.end && end-e.start <= 2*EndingBytes {
		start, from = e.start, e.end
	}
	var data []byte
	for _, c := range chunks {
		if c.Next > from {
			data = c.appendTo(data)
		}
	}
	if err := os.MkdirAll(string(e.Log), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(e.Log.file(start), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, from-start)
	err = errors.Join(err, file.Close())
	if err != nil {
		if start != e.start {
			_ = os.Remove(file.Name()) // The file before it is still whole.
		}
		return err
	}
	if start != e.start {
		_ = os.Remove(e.Log.file(e.start)) // There is none the first time.
	}
	e.start, e.end = start, end
	return nil
}
