# `move.rb NODE PARENT [--lock]`: a move through ActiveRecord, with its default settings.
require "active_record"
require "securerandom"

ActiveRecord::Base.establish_connection(ENV.fetch("DATABASE_URL"))

class Page < ActiveRecord::Base; end
class Audit < ActiveRecord::Base; end

node, parent, lock = ARGV
Page.transaction do
  Page.lock.find("r") if lock
  abort "that would be a cycle" if Page.find(parent).parent == node
  Page.find(node).update!(parent: parent)
  Audit.create!(id: SecureRandom.uuid, token: rand(1 << 60).to_s(36))
end
