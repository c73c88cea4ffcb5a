package check

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/analysistest"
)

// The packages in testdata import the real percore. They are loaded together,
// since that is what takes the time.
func TestReportsEachMistakeAndNothingElse(t *testing.T) {
	root, err := filepath.Abs("../../../..")
	require.NoError(t, err)
	all := &analysis.Analyzer{
		Name:     "all",
		Doc:      "run each analyzer",
		Requires: []*analysis.Analyzer{summaries},
		Run: func(pass *analysis.Pass) (any, error) {
			for _, analyzer := range []*analysis.Analyzer{Dropped, Blocking, Await} {
				if _, err := analyzer.Run(pass); err != nil {
					return nil, err
				}
			}
			return nil, nil
		},
	}
	const data = "./cmd/percore-vet/internal/check/testdata/"
	analysistest.Run(t, root, all, data+"dropped", data+"blocking", data+"await", data+"library")
}
