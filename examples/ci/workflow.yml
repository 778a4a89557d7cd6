# For .github/workflows. It expects Vakt's Debian package at the address in the repository variable VAKT_DEB_URL,
# and a baseline in known.json, which may be empty.
name: memory
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: 2
    steps:
      - uses: actions/checkout@v4
      - name: Install Vakt
        env:
          URL: ${{ vars.VAKT_DEB_URL }}
        run: curl -fsSLo vakt.deb "$URL" && sudo apt-get install -y ./vakt.deb
      - run: cmake -B build -DCMAKE_BUILD_TYPE=Debug -DMEMORYCHECK_COMMAND="$(command -v vakt)" -DMEMORYCHECK_TYPE=Valgrind
      - run: cmake --build build && mkdir -p findings
      - run: VALGRIND_OPTS="--json-file=$PWD/findings/$SHARD-%p.json" ctest --test-dir build -T memcheck -I "$SHARD,,$SHARDS"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: findings-${{ matrix.shard }}
          path: findings

  report:
    needs: test
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      security-events: write
    steps:
      - uses: actions/checkout@v4
      - name: Install Vakt
        env:
          URL: ${{ vars.VAKT_DEB_URL }}
        run: curl -fsSLo vakt.deb "$URL" && sudo apt-get install -y ./vakt.deb
      - uses: actions/download-artifact@v4
        with:
          pattern: findings-*
          path: findings
      - run: vakt report --format=sarif -o vakt.sarif findings
      - uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: vakt.sarif
      - run: vakt report --baseline=known.json --error-exitcode=1 findings
