package strictyaml_test

import (
	"fmt"
	"time"

	"github.com/percore/percore/proxy/internal/strictyaml"
)

func Example() {
	var settings struct {
		Name    string        `config:"name"`
		Timeout time.Duration `config:"timeout"`
	}
	doc := strictyaml.Decode("app.yaml", []byte("name: root\ntimeuot: 5s\n"), &settings)
	if settings.Name == "root" {
		doc.Report("name", "is reserved")
	}
	fmt.Println(doc.Err())
	// Output:
	// app.yaml:1: name: is reserved
	// app.yaml:2: unknown key "timeuot"; did you mean "timeout"?
}
