$RUN luajit -e 'local s = 0
for k = 1, 300 do s = s + load("local s = 0 for i = 1, 3000 do s = s + (i % 7 == 0 and " .. k .. " or 1) end return s")() end
jit.flush(); print(s, coroutine.wrap(function() coroutine.yield(select(2, pcall(error, "caught"))) end)())'
