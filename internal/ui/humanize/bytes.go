package humanize

import (
	"fmt"
	"time"
)

// Bytes gives a size such as "512 B" or "1.5 GiB".
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, units := float64(n)/1024, "KMGTPE"
	for size >= 1023.95 { // which would round to 1024.0
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %ciB", size, units[0])
}

// Rate gives a speed such as "25.0 MiB/s".
func Rate(n int64, elapsed time.Duration) string {
	return Bytes(int64(float64(n)/max(elapsed, time.Millisecond).Seconds())) + "/s"
}
