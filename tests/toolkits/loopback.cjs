// The reference server has no setting for its address, and would listen on all of them.
const { Server } = require('node:net')
const listen = Server.prototype.listen
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, Number(port), '127.0.0.1', ...rest.filter(each => typeof each === 'function'))
}
