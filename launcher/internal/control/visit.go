package control

import "io"

// VisitRole is ProxyRole.
const VisitRole = ProxyRole

// Visit is Proxy.
func Visit(stream io.ReadWriter) error { return Proxy(stream) }
