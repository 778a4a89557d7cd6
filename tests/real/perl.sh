$RUN perl -Mthreads -MMath::BigInt -e '$|=1; print Math::BigInt->new(300)->bfac % 1000003, "\n";
print $_->join, "\n" for map { threads->create(sub { my %h; $h{$_ * $_ % 1009}++ for 1..$_[0]; 0 + keys %h }, $_) } 300, 30000;
eval { local $SIG{ALRM} = sub { die "alarm\n" }; alarm 1; 1 while 1 }; print $@;
open my $p, "-|" or do { print "child"; exit }; print <$p> =~ s/(.)/\u$1/r, "\n"'
