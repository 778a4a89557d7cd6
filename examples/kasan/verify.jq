# Compares the output of `vakt explain --json` with what the cases announced on $console. Prints each difference.

def kinds: {
  "slab-out-of-bounds": "heap-buffer-overflow",
  "slab-use-after-free": "heap-use-after-free",
  "global-out-of-bounds": "global-buffer-overflow",
  "stack-out-of-bounds": "stack-buffer-overflow",
  "alloca-out-of-bounds": "stack-buffer-overflow",
  "stack-use-after-scope": "stack-use-after-scope",
  "double-free": "double-free",
  "invalid-free": "bad-free"
};

def differences($found):
  (select(kinds[.kind] and kinds[.kind] != $found.kind) | "is called \($found.kind)"),
  # A stack of one call may end in the allocator.
  (select($run | contains("--no-stacks") | not) as $case
    | select(any($found.stack[]; .file == $case.file and .line == ($case.line | tonumber)) | not)
    | "has the stack \([$found.stack[] | "\(.function):\(.line)"])");

[inputs | select(.type == "finding")] as $findings
| [$console | capture("# expect (?<kind>\\S+) at (?<file>[^\n]+):(?<line>\\d+)\n"; "g")] as $cases
| if ($cases | length) != ($findings | length) then
    "\($cases | length) reports became \($findings | length) findings"
  elif $run | contains("--async") then
    empty
  else
    range($cases | length) as $i | $cases[$i] | "\(.kind) at \(.file):\(.line) \(differences($findings[$i]))"
  end
