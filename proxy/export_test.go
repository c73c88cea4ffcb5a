package proxy

// OpenClients returns the number of client connections that p holds.
func (p *Proxy) OpenClients() int64 { return p.open.Load() }
