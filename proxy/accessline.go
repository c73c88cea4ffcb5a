package proxy

import (
	"log/slog"
	"net/netip"
	"strconv"
	"time"
)

// A form takes the fields of one access record, in order.
type form interface {
	text(key, value string)
	bytes(key string, value []byte)
	address(key string, value netip.AddrPort)
	number(key string, value int64)
	duration(key string, value time.Duration) // in milliseconds
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// A slogForm makes a record for any handler.
type slogForm struct{ slog.Record }

func (f *slogForm) text(key, value string)                   { f.AddAttrs(slog.String(key, value)) }
func (f *slogForm) bytes(key string, value []byte)           { f.text(key, string(value)) }
func (f *slogForm) address(key string, value netip.AddrPort) { f.text(key, value.String()) }
func (f *slogForm) number(key string, value int64)           { f.AddAttrs(slog.Int64(key, value)) }

func (f *slogForm) duration(key string, value time.Duration) {
	f.AddAttrs(slog.Float64(key, milliseconds(value)))
}

// A lineForm spells a record as slog's JSON or text handler does, without
// allocating. It escapes nothing: a record that may need that is left to slog.
type lineForm struct {
	json    bool
	line    []byte
	escapes bool // line is of no use

	// stamp and zone are what comes before and after the fraction of this second.
	second      int64
	stamp, zone []byte
}

// spell returns the line of r, which is valid until the next call, or nil if
// some text of r is not plain.
func (f *lineForm) spell(r *accessRecord) []byte {
	f.escapes = false
	if f.json {
		f.line = f.appendTime(append(f.line[:0], `{"time":"`...), r.ended)
		f.line = append(f.line, `","level":"INFO"`...)
	} else {
		f.line = f.appendTime(append(f.line[:0], "time="...), r.ended)
		f.line = append(f.line, " level=INFO"...)
	}
	f.text(slog.MessageKey, r.message())
	r.fill(f)
	if f.escapes {
		return nil
	}
	if f.json {
		f.line = append(f.line, '}')
	}
	f.line = append(f.line, '\n')
	return f.line
}

func (f *lineForm) appendTime(p []byte, t time.Time) []byte {
	if f.stamp == nil || t.Unix() != f.second {
		f.second = t.Unix()
		f.stamp = t.AppendFormat(f.stamp[:0], "2006-01-02T15:04:05")
		f.zone = t.AppendFormat(f.zone[:0], "Z07:00")
	}
	p = append(p, f.stamp...)
	point := len(p)
	p = strconv.AppendInt(p, int64(time.Second)+int64(t.Nanosecond()), 10) // the 1 keeps the zeros
	p[point] = '.'
	if !f.json {
		return append(p[:point+len(".000")], f.zone...)
	}
	for p[len(p)-1] == '0' {
		p = p[:len(p)-1]
	}
	if len(p) == point+1 {
		p = p[:point]
	}
	return append(p, f.zone...)
}

func (f *lineForm) key(key string) {
	if f.json {
		f.line = append(append(append(f.line, `,"`...), key...), `":`...)
	} else {
		f.line = append(append(append(f.line, ' '), key...), '=')
	}
}

func (f *lineForm) text(key, value string)         { addText(f, key, value) }
func (f *lineForm) bytes(key string, value []byte) { addText(f, key, value) }

func (f *lineForm) address(key string, value netip.AddrPort) {
	var room [64]byte
	addText(f, key, value.AppendTo(room[:0]))
}

func addText[T string | []byte](f *lineForm, key string, value T) {
	quoted := f.json || len(value) == 0
	for i := range len(value) {
		switch c := value[i]; {
		case c < ' ', c > '~', c == '"', c == '\\':
			f.escapes = true
			return
		case c == ' ', c == '=':
			quoted = true
		}
	}
	f.key(key)
	if quoted {
		f.line = append(append(append(f.line, '"'), value...), '"')
	} else {
		f.line = append(f.line, value...)
	}
}

func (f *lineForm) number(key string, value int64) {
	f.key(key)
	f.line = strconv.AppendInt(f.line, value, 10)
}

func (f *lineForm) duration(key string, value time.Duration) {
	format := byte('g')
	if f.json {
		format = 'f'
	}
	f.key(key)
	f.line = strconv.AppendFloat(f.line, milliseconds(value), format, -1, 64)
}
