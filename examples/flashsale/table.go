package main

import (
	"fmt"
	"slices"
	"time"
)

// The columns have fixed widths, so that each row can be printed as its sale ends.
const rowFormat = "%-8s %6v %9v %9v %11v %11v %11v  %s\n"

func printHeader() {
	fmt.Printf("\n"+rowFormat, "strategy", "sold", "oversold", "orders/s", "p99 wait", "max wait", "cmds/order", "verdict")
}

func printRow(s strategy, r result) {
	waits := slices.Sorted(slices.Values(r.waits))
	orders := float64(len(waits))
	fmt.Printf(rowFormat, s.name, r.sold(), max(r.sold()-r.stock, 0),
		fmt.Sprintf("%.0f", orders/r.elapsed.Seconds()),
		milliseconds(waits[(len(waits)*99-1)/100]), milliseconds(waits[len(waits)-1]),
		fmt.Sprintf("%.1f", float64(r.commands)/orders), verdict(s, r))
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1fms", d.Seconds()*1000) }

func verdict(s strategy, r result) string {
	switch wrong := r.audit() != nil; {
	case s.control && wrong:
		return "wrong, as expected"
	case s.control:
		return "right, by luck"
	case wrong:
		return "WRONG"
	case len(r.failures) > 0:
		return fmt.Sprintf("not oversold; %d orders failed", len(r.failures))
	default:
		return "exact"
	}
}
