# Only the memory of awk and gzip holds the sum so far, and most of the output.
for stage in 1 2 3 4; do
	until [ -e /data/gate-$stage ]; do sleep 0.2; done
	seq "${stage}000" "${stage}999"
	echo $stage >stage
done | awk '{ sum += $1; print sum }' | gzip -n >out.gz
