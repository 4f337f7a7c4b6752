package stats

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPercentile(t *testing.T) {
	samples := make([]time.Duration, 200)
	for i := range samples {
		samples[i] = time.Duration(i + 1)
	}
	assert.EqualValues(t, 100, Percentile(samples, 50))
	assert.EqualValues(t, 198, Percentile(samples, 99))
	assert.EqualValues(t, 200, Percentile(samples, 100))
	assert.EqualValues(t, 10, Percentile(samples[:10], 99))
	assert.EqualValues(t, 2, Percentile(samples[:3], 50))
	assert.Zero(t, Percentile(nil, 99))
}

func TestJain(t *testing.T) {
	assert.InDelta(t, 1, Jain([]int64{7, 7, 7}), 1e-12)
	assert.InDelta(t, 0.25, Jain([]int64{0, 9, 0, 0}), 1e-12)
	assert.InDelta(t, 6.0/7, Jain([]int64{1, 2, 3}), 1e-12)
	assert.True(t, math.IsNaN(Jain([]int64{0, 0})))
}

func TestMedianAndSpread(t *testing.T) {
	values := []float64{120, 80, 100}
	assert.InDelta(t, 100, Median(values), 1e-12)
	assert.InDelta(t, 0.2, Spread(values), 1e-12)
	assert.Equal(t, []float64{120, 80, 100}, values)
	assert.InDelta(t, 2.5, Median([]float64{9, 1, 3, 2}), 1e-12)
	assert.True(t, math.IsNaN(Median(nil)))
}
