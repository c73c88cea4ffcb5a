package check

import (
	"go/constant"
	"go/types"
	"net"
	"regexp"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// The remedies that several calls share.
const (
	usePool      = "run it in core.Blocking"
	useNet       = "use percore's net, or " + usePool
	useFS        = "use percore's fs, or " + usePool
	awaitInstead = "a task must await, and leave this call to a goroutine"
)

// A rule gives a remedy for the functions whose keys match a pattern.
type rule struct {
	keys   *regexp.Regexp
	remedy string
}

func keys(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }

var blockingCalls = []rule{
	{keys(`time\.Sleep|syscall\.Nanosleep|golang.org/x/sys/unix\.Nanosleep`), "await core.Sleep"},
	{keys(`sync\.WaitGroup\.Wait|golang.org/x/sync/errgroup\.Group\.Wait`), "await tasks in a core.JoinSet, or " + usePool},
	{keys(`sync\.Cond\.Wait`), "await a coop.Notify"},
	{keys(`golang.org/x/sync/semaphore\.Weighted\.Acquire`), "await a coop.Semaphore"},
	{keys(`golang.org/x/sync/singleflight\.Group\.Do`), usePool},
	{keys(`percore/future\.BlockOn|percore/core\.(Run|Runtime\.(Run|Shutdown|Tasks))`), awaitInstead},
	{keys(`net\.(Dial\w*|Dialer\.Dial\w*|Lookup\w+|Resolver\.Lookup\w+|Resolve(TCP|UDP|IP)Addr|\w*Listener\.Accept\w*)`), useNet},
	{keys(`net\.(conn|PacketConn|(TCP|UDP|Unix|IP)Conn)\.(Read|Write)\w*`), useNet},
	{keys(`crypto/tls\.(Dial\w*|Dialer\.Dial\w*)`), "use percore's net and tlsconn"},
	{keys(`net/http\.((Client\.)?(Do|Get|Head|Post|PostForm)|(Transport|RoundTripper)\.RoundTrip)`), usePool},
	{keys(`net/http\.((Server\.)?(ListenAndServe|Serve)(TLS)?|Server\.Shutdown)`), "run it on a goroutine"},
	{keys(`net/http/httputil\.ReverseProxy\.ServeHTTP|net/http/httptest\.Server\.Close`), usePool},
	{keys(`net/(rpc|rpc/jsonrpc|smtp|textproto)\.(Dial\w*|SendMail|Accept|Server\.Accept|Client\.Call)`), usePool},
	{keys(`database/sql\.(DB|Conn|Tx|Stmt)\.((Query|Exec|Ping|Prepare|Begin)\w*|Conn|Commit|Rollback)`), usePool},
	{keys(`database/sql\.(Rows\.Next\w*|Row\.Scan)`), usePool},
	{keys(`os/exec\.Cmd\.(Run|Start|Wait|Output|CombinedOutput)|os\.(StartProcess|Process\.Wait)|syscall\.Wait4`), usePool},
	{keys(`io\.Pipe(Reader\.Read|Writer\.Write)|fmt\.Scan(f|ln)?`), usePool},
	{keys(`(os|os\.Root|io/ioutil)\.(Open|OpenFile|Create|CreateTemp|ReadFile|WriteFile|ReadDir|Stat|Lstat|Mkdir\w*|Remove|RemoveAll|Rename|Link|Symlink|Truncate|CopyFS)`), useFS},
	{keys(`os\.File\.(Sync|Read|ReadAt|ReadDir|Readdir\w*|Truncate)|path/filepath\.(Walk|WalkDir|Glob)`), useFS},
}

// blockingStreams are the types, variables and functions that give a
// stream whose reads and writes block.
var blockingStreams = []rule{
	{keys(`net\.((TCP|UDP|Unix|IP)Conn|Dial\w*|Dialer\.Dial\w*|Pipe|FileConn|\w*Listener\.Accept\w*)`), useNet},
	{keys(`crypto/tls\.(Dial\w*|Dialer\.Dial\w*)|percore/net/bridge\.(Conn|Dialer\.Dial\w*)`), useNet},
	{keys(`io\.Pipe(Reader|Writer)|os\.(Stdin|Pipe)|os/exec\.Cmd\.Std\w+Pipe|net/http\.(Client\.)?(Do|Get|Post|PostForm)`), usePool},
	{keys(`os\.(Open|OpenFile|Create|CreateTemp)`), useFS},
}

var (
	// streamMethods read or write their receiver.
	streamMethods = keys(`(io\.\w+|net\.Conn|os\.File|crypto/tls\.Conn|bufio\.\w+|net/textproto\.\w+|compress/\w+\.\w+|encoding/\w+\.\w+|archive/\w+\.\w+)` +
		`\.((Read|Write|Handshake|Decode|Encode)\w*|Peek|Discard|Flush|Scan|Token|More|Next|PrintfLine)`)
	// streamFuncs read or write the streams among their arguments.
	streamFuncs = keys(`(io|io/ioutil)\.(Copy\w*|Read\w+|WriteString)|fmt\.F(print|scan)\w*|encoding/binary\.(Read\w*|Write)|` +
		`net/http\.(Read(Request|Response)|(Request|Response)\.Write)|net\.Buffers\.WriteTo|(text|html)/template\.Template\.Execute\w*|` +
		`bufio\.(Reader\.WriteTo|Writer\.ReadFrom)|bytes\.\w+\.(WriteTo|ReadFrom)`)

	// These take functions, and run them in three ways.
	callers  = keys(`(sort|slices|maps|strings|bytes|io/fs)\.\w+|sync\.(Once\.Do|Map\.Range)|runtime/pprof\.Do|testing\.AllocsPerRun`)
	pollers  = keys(`percore/future\.(Map|Then|Repeat|Stream\.Until)`)
	spawners = keys(`sync\.WaitGroup\.Go|(time|context)\.AfterFunc|golang.org/x/sync/errgroup\.Group\.(Try)?Go|testing\.([TB]\.Run|(common|TB)\.Cleanup)|` +
		`runtime\.(SetFinalizer|AddCleanup)|percore/core\.(Spawn)?Blocking`)

	// trusted packages log or assert. Their rare waits are not the caller's to mend.
	trusted = keys(`(github.com/(stretchr/testify|sirupsen/logrus|rs/zerolog|golang/glog|prometheus/client_golang)|` +
		`go.uber.org/zap|k8s.io/klog|go.opentelemetry.io/otel|google.golang.org/protobuf|golang.org/x/sys)(/.*)?`)
	// runtimePackages are built not to block, but in the calls that say so.
	runtimePackages = keys(regexp.QuoteMeta(module) + `(future|core|coop|net|fs|(ring|epoll|sim)(/.*)?|(net|fs)/internal/.*|internal/(coro|poll|reactor|backend|host|world)(/.*)?)`)
)

func isTrusted(path string) bool { return trusted.MatchString(path) }
func isRuntime(path string) bool { return runtimePackages.MatchString(path) }

func remedyFor(rules []rule, key string) string {
	for _, r := range rules {
		if r.keys.MatchString(key) {
			return r.remedy
		}
	}
	return ""
}

// lookUp returns the effects of a function, if they follow from its name and type.
func (p *program) lookUp(obj types.Object) []paramEffect {
	effects, seen := p.listed[obj]
	if fn, ok := obj.(*types.Func); ok && !seen {
		effects = listedEffects(fn)
		p.listed[obj] = effects
	}
	return effects
}

func listedEffects(fn *types.Func) (effects []paramEffect) {
	key := keyOf(fn)
	if remedy := remedyFor(blockingCalls, key); remedy != "" {
		return []paramEffect{{blocks, -1, cause{Remedy: remedy}}}
	}
	if streamMethods.MatchString(key) && !streamFuncs.MatchString(key) {
		return []paramEffect{{Kind: streams}}
	}
	// What is done with an awaiter cannot be seen through an interface.
	receiver := fn.Signature().Recv()
	abstract := receiver != nil && types.IsInterface(receiver.Type())
	for i, t := range paramTypes(fn) {
		var k kind
		switch {
		case isFunc(t) && spawners.MatchString(key):
			k = spawns
		case isFunc(t) && pollers.MatchString(key):
			k = polls
		case isFunc(t) && callers.MatchString(key):
			k = calls
		case streamFuncs.MatchString(key) && isStream(t):
			k = streams
		case !isAwaiter(t) || receiver != nil && i == 0:
			continue
		case key == "percore/future.ContextOf" || key == "percore/internal/coro.Redeem":
			k = needs
		case abstract || strings.HasPrefix(key, "percore/future."):
			k = awaits
		default:
			continue
		}
		effects = append(effects, paramEffect{Kind: k, Param: i})
	}
	return effects
}

// resolvesLiteral reports whether t only parses an address that needs no look-up.
func resolvesLiteral(t target) bool {
	address, ok := t.arg(1).(*ssa.Const)
	if !ok || pathOf(t.obj) != "net" || !strings.HasPrefix(t.obj.Name(), "Resolve") {
		return false
	}
	host := constant.StringVal(address.Value)
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return host == "" || net.ParseIP(host) != nil
}

func isStream(t types.Type) bool {
	return method(t, "Read") != nil || method(t, "Write") != nil || method(t, "ReadByte") != nil
}
