package snapshot

// Digest is the same for copies of the same files, and empty for the zero Copy.
func (c Copy) Digest() string {
	if c.frozen == nil {
		return ""
	}
	return c.digest
}
